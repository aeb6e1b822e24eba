_target_: recon.data.source.DataSource
path: null # Any supported file or folder. Its contents tell the layout.
root: null # With data=DATASET: the dataset's folder,
scene: null # and the scene in it.

# Points
num_points: null # Keep this many, at random. By default all points of a cloud, or 100,000 samples of a mesh.
noise: 0.0 # Standard deviation of Gaussian noise added to each coordinate, as a share of the longest side.

# Photos
masks: true # false ignores masks that are present.
