"""LPIPS on VGG-16, from the optional `lpips` package."""

import warnings
from pathlib import Path

import torch
from torch import Tensor

from recon.errors import ReconError
from recon.evaluation.images import Perceptual

_FILE = "model.safetensors"


def load_lpips(weights: str, device: torch.device) -> Perceptual:
    """The distance, given a folder or a Hugging Face model with torchvision's VGG-16 in its model.safetensors."""
    try:
        from huggingface_hub import hf_hub_download
        from lpips import LPIPS
        from safetensors.torch import load_file
    except ImportError as error:
        raise ReconError(f"LPIPS needs {error.name}: pip install 'recon-surfaces[lpips]'.") from error
    except RuntimeError as error:  # How torchvision fails beside another build of torch.
        raise ReconError(
            f"LPIPS needs a torchvision built for torch {torch.__version__}. Install both from the same index."
        ) from error

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torchvision")  # The package uses a deprecated argument.
        network = LPIPS(net="vgg", pnet_rand=True, verbose=False)
    try:
        folder = Path(weights).expanduser()
        stored = load_file(folder / _FILE if folder.is_dir() else hf_hub_download(weights, _FILE))
        # The package names torchvision's features.N.weight as sliceK.N.weight.
        network.net.load_state_dict(
            {key: stored[f"features.{key.split('.', 1)[1]}"] for key in network.net.state_dict()}
        )
    except Exception as error:  # The hub, its HTTP client and the file format each have their own.
        raise ReconError(
            f"protocol.lpips_weights={weights}: found no VGG-16 there ({type(error).__name__}). Give a folder, or a "
            f"Hugging Face model that can be reached, with torchvision's VGG-16 in {_FILE}."
        ) from error
    network.to(device)

    @torch.no_grad()
    def distance(x: Tensor, y: Tensor, mask: Tensor | None) -> float:
        network.spatial = mask is not None
        distances = network(x, y, normalize=True)[0, 0]
        return float((distances if mask is None else distances[mask]).mean())

    return distance
