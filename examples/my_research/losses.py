from torch import Tensor

from recon.losses.prediction import PhotoPrediction


def indecision(prediction: PhotoPrediction, power: float = 1.0) -> Tensor:
    """The mean over pixels of how much a ray's colour is spread over several cells. It is 0 for a sharp surface."""
    weights = (view.render.weights for view in prediction.views)  # [K], each hit's share of its pixel.
    return sum((each * (1 - each).clamp_min(1e-6) ** power).sum() for each in weights) / prediction.num_pixels
