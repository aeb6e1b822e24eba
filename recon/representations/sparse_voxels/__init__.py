"""GeoSVR: a sparse octree of voxels, with densities at their shared corners."""
