# One map for each photo, of the same name but ending in .npy, .png or .tif. Any size and any unit will do.
_target_: recon.data.photos.depth_prior.DepthPrior
path: ???
holds: depth # Or disparity, which is larger where nearer.
