# Exact, by brute force: the time grows with the square of the size.
_target_: recon.geometry.search.FaissSearch
