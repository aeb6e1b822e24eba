"""What a protocol returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Errors:
    """[N, 3] points of one surface, and their [N] distances to the other."""

    points: np.ndarray
    distances: np.ndarray


@dataclass(frozen=True, eq=False)
class Comparison:
    """The errors of a prediction in both directions, in the frame where they were scored.

    Attributes:
        accuracy: From the prediction to the reference.
        completeness: From the reference to the prediction.
        threshold: The distance that counts as good. It scales the colours and the plot.
        to_scored: [4, 4] from the prediction's own frame, if it was aligned.
    """

    accuracy: Errors
    completeness: Errors
    threshold: float
    to_scored: np.ndarray = field(default_factory=lambda: np.eye(4))


@dataclass(frozen=True, eq=False)
class Result:
    """Scores, and how they came about.

    Attributes:
        scores: By name. Shares and F-scores are in 0..1.
        units: Of the distances.
        details: What the protocol worked out on the way, such as thresholds and counts, in JSON's types.
        comparison: None for an empty prediction.
        warnings: Reasons to doubt the scores.
    """

    scores: dict[str, float]
    units: str
    details: dict[str, Any]
    comparison: Comparison | None
    warnings: list[str] = field(default_factory=list)


def f_score(precision: float, recall: float) -> float:
    """The harmonic mean, or 0 if both are 0."""
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def chamfer_scores(accuracy: np.ndarray, completeness: np.ndarray) -> dict[str, float]:
    """The mean of each direction's [N] distances, and the mean of those two."""
    there, back = float(accuracy.mean()), float(completeness.mean())
    return {"accuracy": there, "completeness": back, "chamfer": (there + back) / 2}


def scores_below(accuracy: np.ndarray, completeness: np.ndarray, limit: float) -> dict[str, float]:
    """`chamfer_scores` of the distances below a limit, or nothing if a direction has none.

    Leaving distances out rewards losing a whole part, so the shares left out are scores too.
    """
    there, back = accuracy[accuracy < limit], completeness[completeness < limit]
    if not len(there) or not len(back):
        return {}
    return {
        **chamfer_scores(there, back),
        "accuracy_discarded": 1 - len(there) / len(accuracy),
        "completeness_discarded": 1 - len(back) / len(completeness),
    }
