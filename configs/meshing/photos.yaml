# Added by the models that learn from photos.
keep_unseen: false # Also keep the surface that no camera saw.
