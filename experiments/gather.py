"""Gather any sweep into Markdown, CSV and LaTeX. From a wheel, this is recon-gather.

python -m experiments.gather SWEEP_DIR [--metrics chamfer,seconds] [--out FOLDER]
"""

from recon.cli.gather import main

if __name__ == "__main__":
    main()
