"""Telling a poor reconstruction from one in the wrong frame or unit."""

import numpy as np

from recon.evaluation.result import Comparison

_FAR = 0.025  # Of the reference's size. Even a mesh from a thousand points is several times closer.
_UNIT_RATIOS = {
    1000.0: "metres and millimetres",
    100.0: "metres and centimetres",
    25.4: "inches and millimetres",
    10.0: "centimetres and millimetres",
}


def _centre_and_size(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and longest side of the box around all but the outliers."""
    lower, upper = np.quantile(points[:: 1 + len(points) // 20_000].astype(np.float64), [0.01, 0.99], axis=0)
    return (lower + upper) / 2, float((upper - lower).max())


def describe_misalignment(predicted: np.ndarray, reference: np.ndarray, remedy: str) -> str:
    """Say where two [N, 3] clouds lie and how large they are, given that they do not match."""
    boxes = [_centre_and_size(points) for points in (predicted, reference)]
    ours, theirs = ("about {:.3g} across, at ({:.6g}, {:.6g}, {:.6g})".format(size, *at) for at, size in boxes)
    small, large = sorted(size for _, size in boxes)
    hints = [
        f" Their sizes differ as {units} do."
        for ratio, units in _UNIT_RATIOS.items()
        if 0.85 * ratio * small < large < 1.15 * ratio * small
    ]
    return (
        f"The mesh is grossly misaligned with the reference, probably in the wrong frame or unit. "
        f"It is {ours}; the reference is {theirs}.{''.join(hints)} {remedy}"
    )


def is_misaligned(comparison: Comparison) -> bool:
    """Whether the surfaces are far apart. A missing part or added clutter alone does not count."""
    predicted, reference = comparison.accuracy, comparison.completeness
    size = _centre_and_size(reference.points)[1]
    misses_reference = (reference.distances > _FAR * size).mean() > 0.5
    lies_elsewhere = (predicted.distances > _FAR * size).mean() > 0.5
    is_shrunken = _centre_and_size(predicted.points)[1] < size / 8
    return bool(misses_reference and (lies_elsewhere or is_shrunken))


def misalignment_warnings(comparison: Comparison, remedy: str) -> list[str]:
    """The description of a misalignment, if there is one."""
    if not is_misaligned(comparison):
        return []
    return [describe_misalignment(comparison.accuracy.points, comparison.completeness.points, remedy)]
