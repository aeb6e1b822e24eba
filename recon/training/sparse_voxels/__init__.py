"""`model=sparse_voxels`: its stages and its Lightning module."""
