"""The `protocol` group of the config: reading a reference, and writing the scores against it.

Most of recon.evaluation needs torch, so it is imported only once the settings have been accepted.
"""

from recon.training.scoring.blendedmvs import BlendedMvsProtocol
from recon.training.scoring.dtu import DtuProtocol
from recon.training.scoring.images import ImagesProtocol
from recon.training.scoring.points import PointsProtocol
from recon.training.scoring.protocol import Protocol, Scorer
from recon.training.scoring.summary import summarise
from recon.training.scoring.tanks_and_temples import TanksAndTemplesProtocol

__all__ = [
    "BlendedMvsProtocol",
    "DtuProtocol",
    "ImagesProtocol",
    "PointsProtocol",
    "Protocol",
    "Scorer",
    "TanksAndTemplesProtocol",
    "summarise",
]
