_target_: recon.data.photos.depth_prior.DepthPrior
