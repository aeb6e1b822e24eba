"""Score a run, a mesh or a cloud. `python eval.py --help` lists the settings."""

from recon.cli.evaluate import main

if __name__ == "__main__":
    main()
