# Exact, in our own tree. The fastest.
_target_: recon.geometry.search.NeighborSearch
