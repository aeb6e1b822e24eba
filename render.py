"""Render a finished run. `python render.py --help` lists the settings."""

from recon.cli.render import main

if __name__ == "__main__":
    main()
