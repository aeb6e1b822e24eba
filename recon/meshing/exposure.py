"""Evening out the exposure and white balance of photos, from the colours that they give the same points."""

import numpy as np

_USABLE = (8, 250)  # Beyond these, a value is noise or clipped.
_OUTLIER = 0.05  # A difference of logarithms beyond this is more likely a highlight or a passer-by.
_NUM_ROUNDS = 4


def fit_gains(colors: np.ndarray) -> np.ndarray:
    """[V, 3] the factors that make photos agree. The median photo keeps its colours.

    A change of exposure multiplies linear light, and so, very nearly, its sRGB values too.

    Args:
        colors: [V, N, 3] from 0 to 255, of N points in each photo. 0 where the photo does not show the point.

    >>> fit_gains(np.array([[[50.0] * 3], [[100] * 3], [[200] * 3]]))[:, 0].round(2)
    array([2. , 1. , 0.5])
    """
    logarithms = np.stack([_log_exposures(channel) for channel in np.moveaxis(colors, 2, 0)], axis=1)
    return np.exp(np.median(logarithms, axis=0) - logarithms)


def _log_exposures(values: np.ndarray) -> np.ndarray:
    """[V] the e of log value[v, n] = e[v] + the point's own, by reweighted least squares."""
    is_usable = (values > _USABLE[0]) & (values < _USABLE[1])
    observed, weights = np.log(values.clip(*_USABLE), dtype=np.float64), is_usable.astype(np.float64)
    for _ in range(_NUM_ROUNDS):
        # Each point's own colour is a weighted mean, which leaves one equation a photo.
        shares = weights / weights.sum(axis=0).clip(min=1e-12)
        offsets = observed - (shares * observed).sum(axis=0)
        system = np.diag(weights.sum(axis=1) + 1e-3) - shares @ weights.T
        exposures = np.linalg.solve(system, (weights * offsets).sum(axis=1))
        errors = offsets - exposures[:, None] + exposures @ shares
        weights = is_usable / (1 + (errors / _OUTLIER) ** 2)
    return exposures
