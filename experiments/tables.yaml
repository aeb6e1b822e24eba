# The tables of the three papers, for `python -m experiments.table NAME`. Each is one sweep of train.py at preset=paper.
#   sweep: Its overrides. A group with * takes each of its files.
#   scenes: The benchmark in recon/tables/published whose scenes it runs.
#   images: The overrides of eval.py protocol=images, for a table of image quality.
cvtsplat_blendedmvs:
  about: CVTSplat's table 1, Chamfer on BlendedMVS
  sweep: [model=cvt, data=blendedmvs]
  scenes: blendedmvs
cvtsplat_dtu:
  about: CVTSplat's table 2, Chamfer on DTU
  sweep: [model=cvt, data=dtu, protocol.cull=mask_hidden]
  scenes: dtu
cvtsplat_size:
  about: CVTSplat's table 3, speed against sites and steps
  sweep: [model=cvt, data=dtu, protocol.cull=mask_hidden, +experiment/cvtsplat_size=*]
  scenes: dtu
cvtsplat_ablation:
  about: CVTSplat's table 4, its ablation on DTU
  sweep: [model=cvt, data=dtu, protocol.cull=mask_hidden, +experiment/cvtsplat_ablation=*]
  scenes: dtu
cvtsplat_images_dtu:
  about: CVTSplat's table 11, image quality on DTU
  sweep: [model=cvt, data=dtu, protocol.cull=mask_hidden]
  scenes: dtu
  images: [protocol.views=training]
cvtsplat_images_blendedmvs:
  about: CVTSplat's table 11, image quality on BlendedMVS
  sweep: [model=cvt, data=blendedmvs]
  scenes: blendedmvs
  images: [protocol.views=training]

geosvr_dtu:
  about: GeoSVR's Chamfer on DTU
  sweep: [model=sparse_voxels, data=dtu, protocol.cull=largest_component]
  scenes: dtu
geosvr_tnt:
  about: GeoSVR's F-score on Tanks and Temples
  sweep: [model=sparse_voxels, data=tnt]
  scenes: tnt
geosvr_mip360:
  about: GeoSVR's image quality on Mip-NeRF 360
  sweep: [model=sparse_voxels, data=mip360, +experiment=geosvr_mip360]
  scenes: mip360
  images: [protocol.views=held_out]
geosvr_ablation:
  about: GeoSVR's cumulative ablation on Tanks and Temples
  sweep: [model=sparse_voxels, data=tnt, +experiment/geosvr_ladder=*]
  scenes: tnt

vksr_shapenet_dense:
  about: VKSR on ShapeNet, from 100,000 points
  sweep: [model=kernel_field, data=shapenet, data.num_points=100000]
  scenes: shapenet_dense
vksr_shapenet_sparse:
  about: VKSR on ShapeNet, from 1,000 points
  sweep: [model=kernel_field, data=shapenet, data.num_points=1000, +experiment=vksr_sparse]
  scenes: shapenet_sparse
vksr_stanford:
  about: VKSR on the Stanford models, with exact and approximate search
  sweep: [model=kernel_field, data=stanford, +experiment=vksr_stanford, "neighbors=tree,faiss_ivf"]
  scenes: stanford
vksr_srb:
  about: VKSR on the Surface Reconstruction Benchmark
  sweep: [model=kernel_field, data=srb]
  scenes: srb
vksr_ablation:
  about: VKSR's ablation of the number of neighbours, on ShapeNet. We have its figures only for its default numbers
  sweep: [model=kernel_field, data=shapenet, "data.num_points=1000,100000", "model.num_neighbors=16,32,64,128"]
  scenes: shapenet_dense
