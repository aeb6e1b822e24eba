"""Surface representations: torch modules that know nothing of Lightning or Hydra."""
