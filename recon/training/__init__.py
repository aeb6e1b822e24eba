"""Training and runs. The modules at this level are the bases that a new method builds on."""
