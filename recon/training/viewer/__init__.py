"""`viewer=true`: a live view in the browser, on viser."""

from recon.training.viewer.session import Viewer

__all__ = ["Viewer"]
