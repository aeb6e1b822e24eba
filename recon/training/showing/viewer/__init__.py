"""`viewer=true`: a live view in the browser, on viser."""

from recon.training.showing.viewer.session import Viewer

__all__ = ["Viewer"]
