"""Showing how uncertain each vertex of a mesh is."""

import numpy as np

# Viridis, without the wait for importing Matplotlib.
_KNOTS = [(68, 1, 84), (71, 45, 123), (59, 82, 139), (44, 114, 142), (33, 145, 140), (40, 174, 128), (94, 201, 98)]
_KNOTS += [(173, 220, 48), (253, 231, 37)]
PALETTE = np.stack(
    [np.interp(np.linspace(0, len(_KNOTS) - 1, 256), range(len(_KNOTS)), channel) for channel in np.transpose(_KNOTS)],
    axis=1,
).astype(np.uint8)


def deviation_colors(deviations: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    """[V, 3] uint8 colours of `PALETTE` on a logarithmic scale, and the deviations at its dark and its bright end.

    >>> colors, ends = deviation_colors(np.repeat([0.01, 1.0], 100))
    >>> colors[[0, -1]].tolist(), ends
    ([[68, 1, 84], [253, 231, 37]], (0.01, 1.0))
    """
    deviations = deviations.clip(min=np.finfo(np.float32).tiny)
    low, high = np.quantile(deviations, [0.02, 0.999]).tolist()
    high = max(high, 10 * low)  # So that an even mesh looks even.
    shares = np.log(deviations.clip(low, high) / low) / np.log(high / low)
    return PALETTE[(255 * shares).round().astype(int)], (low, high)
