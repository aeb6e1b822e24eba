"""The metrics of Convolutional Occupancy Networks (Peng et al., 2020), and exact distances beside them."""

from dataclasses import dataclass

import numpy as np

from recon.evaluation.distances import PointIndex, SurfaceIndex
from recon.evaluation.misalignment import misalignment_warnings
from recon.evaluation.result import Comparison, Errors, Result, chamfer_scores, f_score
from recon.evaluation.surfaces import Surface, is_empty, sample
from recon.geometry import Mesh, PointCloud

_UNITS = "reference units"
_THRESHOLD_FACTORS = {"fscore": 1.0, "fscore_15": 1.5, "fscore_20": 2.0}
_REMEDY = "Move it into the reference's frame and unit: this protocol aligns nothing."


@dataclass(frozen=True, eq=False)
class Occupancy:
    """[N, 3] points throughout the reference's box, and [N] whether each is inside it."""

    points: np.ndarray
    inside: np.ndarray


def score_points(
    predicted: Surface,
    reference: Surface,
    *,
    size: float,
    threshold: float,
    num_samples: int,
    seed: int,
    occupancy: Occupancy | None = None,
) -> Result:
    """Compare two surfaces as they are, with no alignment, crop or outlier cut.

    Args:
        predicted, reference: In one frame. The reference is not empty.
        size: The length that plays the part of ShapeNet's unit cube.
        threshold: Of precision and recall, as a share of `size`.
        num_samples: Drawn from each surface that is a mesh.
        seed: Of the samples.
        occupancy: Gives a predicted mesh an IoU.
    """
    radius = threshold * size
    details = {"size": size, "thresholds": {key: radius * factor for key, factor in _THRESHOLD_FACTORS.items()}}
    if is_empty(predicted):
        warning = "The prediction is empty, so it gets the protocol's worst scores."
        return Result(_worst_scores(size, occupancy is not None), _UNITS, details, None, [warning])

    ours = sample(predicted, num_samples, seed, "prediction")
    theirs = sample(reference, num_samples, seed, "reference")
    scores, accuracy, completeness = _compare_clouds(ours, theirs, radius)
    if isinstance(predicted, Mesh):
        surface = SurfaceIndex(predicted)
        completeness = surface.distances(theirs.points)
        scores["exact_completeness"] = float(completeness.mean())
        if occupancy is not None:
            inside = surface.contains(occupancy.points)
            scores["iou"] = float((inside & occupancy.inside).sum() / max((inside | occupancy.inside).sum(), 1))
    if isinstance(reference, Mesh):
        accuracy = SurfaceIndex(reference).distances(ours.points)
        scores["exact_accuracy"] = float(accuracy.mean())
        if isinstance(predicted, Mesh):
            scores["exact_chamfer"] = chamfer_scores(accuracy, completeness)["chamfer"]
            scores["exact_hausdorff"] = float(max(accuracy.max(), completeness.max()))
        perfect = _compare_clouds(sample(reference, len(ours), seed, "floor"), theirs, radius)[0]
        scores |= {f"floor_{key}": perfect[key] for key in ("chamfer", "fscore", "normal_consistency")}

    details |= {"predicted_points": len(ours), "reference_points": len(theirs)}
    comparison = Comparison(Errors(ours.points, accuracy), Errors(theirs.points, completeness), radius)
    return Result(scores, _UNITS, details, comparison, misalignment_warnings(comparison, _REMEDY))


def _compare_clouds(
    ours: PointCloud, theirs: PointCloud, radius: float
) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
    """ConvONet's scores, and the distances from our points and from theirs."""
    accuracy, their_rows = PointIndex(theirs.points).nearest(ours.points)
    completeness, our_rows = PointIndex(ours.points).nearest(theirs.points)
    scores = chamfer_scores(accuracy, completeness)
    squared = chamfer_scores(accuracy**2, completeness**2).values()
    scores |= zip(("accuracy_sq", "completeness_sq", "chamfer_l2"), squared, strict=True)
    scores["hausdorff"] = float(max(accuracy.max(), completeness.max()))

    def shares_within(distance: float) -> tuple[float, float]:
        return float((accuracy <= distance).mean()), float((completeness <= distance).mean())

    scores["precision"], scores["recall"] = shares_within(radius)
    scores |= {key: f_score(*shares_within(radius * factor)) for key, factor in _THRESHOLD_FACTORS.items()}
    our_normals, their_normals = _unit_normals(ours), _unit_normals(theirs)
    if our_normals is not None and their_normals is not None:
        there = abs(np.vecdot(our_normals, their_normals[their_rows]))
        back = abs(np.vecdot(their_normals, our_normals[our_rows]))
        keys = ("normal_accuracy", "normal_completeness", "normal_consistency")
        scores |= zip(keys, chamfer_scores(there, back).values(), strict=True)
    return scores, accuracy, completeness


def _unit_normals(cloud: PointCloud) -> np.ndarray | None:
    """[N, 3], with zero for a normal that has no direction; None if none has one."""
    if cloud.normals is None:
        return None
    lengths = np.linalg.norm(cloud.normals.astype(np.float64), axis=1, keepdims=True)
    usable = np.isfinite(lengths) & (lengths > 0)
    if not usable.any():
        return None
    return np.divide(cloud.normals, lengths, out=np.zeros((len(cloud), 3)), where=usable)


def _worst_scores(size: float, has_occupancy: bool) -> dict[str, float]:
    return {
        **dict.fromkeys(["accuracy", "completeness", "chamfer", "hausdorff"], 3**0.5 * size),
        **dict.fromkeys(["accuracy_sq", "completeness_sq", "chamfer_l2"], 3 * size**2),
        **dict.fromkeys(["precision", "recall", *_THRESHOLD_FACTORS, *["iou"] * has_occupancy], 0.0),
        **dict.fromkeys(["normal_accuracy", "normal_completeness", "normal_consistency"], -1.0),
    }
