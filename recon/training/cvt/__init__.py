"""`model=cvt`: its stages and its Lightning module."""
