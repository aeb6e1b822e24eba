"""Reconstruct a surface. `python train.py --help` lists the settings."""

from recon.cli.train import main

if __name__ == "__main__":
    main()
