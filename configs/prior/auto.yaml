# draft and standard download nothing. fine takes the Small weights (Apache-2.0), and paper the Large ones, which are
# for non-commercial use only (CC BY-NC 4.0).
defaults:
  - depth_anything
  - _self_

network: ${by_preset:{standard:null,fine:depth-anything/Depth-Anything-V2-Small-hf,paper:depth-anything/Depth-Anything-V2-Large-hf}}
