"""`model=kernel_field`: its stages, its Lightning module and what that learns from."""
