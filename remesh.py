"""Mesh a finished run again. `python remesh.py --help` lists the settings."""

from recon.cli.remesh import main

if __name__ == "__main__":
    main()
