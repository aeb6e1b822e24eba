# Approximate, in an inverted file, with the numbers of VKSR.
_target_: recon.geometry.search.FaissSearch
num_cells: 1000
num_probes: 10
