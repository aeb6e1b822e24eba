"""CVTSplat: an SDF and an appearance on an adaptive centroidal Voronoi tessellation."""
