"""A loss, a dataset and a representation that live outside recon. docs/extending.md walks through them."""
