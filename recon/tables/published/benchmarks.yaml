# The tables that have published figures, which are in NAME.csv. A row of ours joins the first table that it fits.
#   when: The row's settings. * is any value.
#   metrics: Each with the factor at which it is printed.
#   means: The scenes of each mean. By default there is one, of all scenes.
#   num_classes: Scenes are CLASS/MODEL, and the mean is over so many classes.
# In NAME.csv, `ours` holds the settings of the row that reproduces a method, and `variant` those of its protocol.
cvtsplat_ablation:
  title: Ablation of the CVT on DTU
  when: {protocol: dtu, experiment/cvtsplat_ablation: "*"}
  metrics: {chamfer: 1}
  notes: [&cvtsplat "Distances are in mm. CVTSplat states neither its masks' dilation nor its test for hidden vertices, so mask_hidden approximates its culling."]
cvtsplat_size:
  title: Speed against size of the CVT on DTU
  when: {protocol: dtu, experiment/cvtsplat_size: "*"}
  metrics: {chamfer: 1, seconds: 1}
  notes: [*cvtsplat]
dtu:
  title: DTU
  when: {protocol: dtu}
  metrics: {chamfer: 1, seconds: 1}
  notes:
    - *cvtsplat
    - The culling of the other published rows is that of each method's own paper or script, where we know it. Leading methods are 0.01 mm apart, which is less than culling changes.
geosvr_ladder:
  title: Cumulative ablation of the voxels on Tanks and Temples
  when: {protocol: tnt, experiment/geosvr_ladder: "*"}
  metrics: {fscore: 1}
  notes: [&geosvr "GeoSVR's figures are from summaries of its paper, not from the paper itself."]
tnt:
  title: Tanks and Temples
  when: {protocol: tnt}
  metrics: {fscore: 1, seconds: 1}
  notes:
    - *geosvr
    - GeoSVR has settings of its own for Courthouse. Ours are the same for all scenes.
blendedmvs:
  title: BlendedMVS
  when: {protocol: blendedmvs}
  metrics: {chamfer: 1, seconds: 1}
  notes: ["Distances are in thousandths of the object's radius. CVTSplat's script is not public, so point_to_mesh approximates its protocol."]
dtu_images:
  title: Image quality on DTU
  when: {protocol: images, data: dtu}
  metrics: &images {psnr: 1, ssim: 1, lpips: 1}
  notes: [&cropped "The published figures are of photos cropped about their principal point. Ours are not cropped."]
blendedmvs_images:
  title: Image quality on BlendedMVS
  when: {protocol: images, data: blendedmvs}
  metrics: *images
  notes: [*cropped]
mip360:
  title: Mip-NeRF 360
  when: {protocol: images, data: mip360}
  metrics: *images
  means:
    Outdoor: [bicycle, flowers, garden, stump, treehill]
    Indoor: [bonsai, counter, kitchen, room]
  notes:
    - *geosvr
    - GeoSVR has one set of settings for meshes and one for images here, and we do not know which gave its figures.
shapenet_sparse:
  title: ShapeNet from 1,000 points
  when: {protocol: points, data: shapenet, data.num_points: "1000"}
  metrics: &shapenet {fscore: 100, chamfer: 1000, normal_consistency: 100, seconds: 1}
  num_classes: 13
  notes: &shapenet_notes
    - &vksr VKSR's figures are from a summary of its paper. It released no scoring script, so we assume ConvONet's protocol.
    - VKSR scores 256 shapes, and we do not know which.
shapenet_dense:
  title: ShapeNet from 100,000 points
  when: {protocol: points, data: shapenet, data.num_points: "100000"}
  metrics: *shapenet
  num_classes: 13
  notes: *shapenet_notes
stanford:
  title: The Stanford 3D Scanning Repository
  when: {protocol: points, data: stanford}
  metrics: {chamfer: 1, seconds: 1}
  notes: [*vksr, &units "We take its distances to be in each model's own unit."]
srb:
  title: The Surface Reconstruction Benchmark
  when: {protocol: points, data: srb}
  metrics: {chamfer: 1, hausdorff: 1, seconds: 1}
  notes: [*vksr, *units]
