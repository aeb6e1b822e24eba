"""Pages and pictures of finished runs. They need no network and no server."""

from recon.training.showing.report.index import write_index
from recon.training.showing.report.stage import Report

__all__ = ["Report", "write_index"]
