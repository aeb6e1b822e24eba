"""Two metrics for BlendedMVS, which has no official one. Both measure in the radius of the object."""

from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.evaluation.distances import PointIndex, SurfaceIndex
from recon.evaluation.lattice import lattice_points
from recon.evaluation.misalignment import describe_misalignment, misalignment_warnings
from recon.evaluation.result import Comparison, Errors, Result, scores_below
from recon.evaluation.surfaces import Surface, is_empty, sample, stored_points, used_points
from recon.geometry import Mesh, Similarity

_THOUSANDTHS = 1000.0
_FIGURE_THRESHOLD = 4.0
_SURFELS_SPACING, _SURFELS_MAX_DISTANCE = 200.0, 20.0
_REMEDY = "Give it in the dataset's world frame: apply scale_mat_0, once, to a mesh in the normalised frame."


def bounding_sphere(reference: Surface) -> Similarity:
    """From the unit sphere to the smallest one about the centre of the reference's box that holds it."""
    points = used_points(reference).astype(np.float64)
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    return Similarity(float(np.linalg.norm(points - centre, axis=1).max()), tuple(centre.tolist()))


def score_point_to_mesh(
    predicted: Surface,
    reference: Surface,
    to_world: Similarity,
    *,
    num_samples: int,
    max_distance: float | None,
    seed: int,
) -> Result:
    """Exact distances from area-uniform samples of each surface to the other, both given in the world frame.

    This approximates the protocol of CVTSplat and ProbeSDF. `to_world` places the unit sphere, and
    `max_distance`, in thousandths of its radius, leaves distances out.
    """
    if is_empty(predicted):
        raise ReconError("The mesh has no area, so there is nothing to score. Check how it was made.")

    def errors(source: Surface, target: Surface, stream: str) -> Errors:
        points = sample(source, num_samples, seed, stream).points
        if isinstance(target, Mesh):
            return Errors(points, SurfaceIndex(target).distances(points))
        return Errors(points, PointIndex(target.points).nearest(points)[0])

    directions = errors(predicted, reference, "prediction"), errors(reference, predicted, "reference")
    details = {"note": "An approximation of CVTSplat's protocol, whose script is not public."}
    return _result(*directions, to_world, max_distance, details)


def score_as_gaussian_surfels(
    predicted: Surface, reference: Surface, to_world: Similarity, *, max_distance: float | None
) -> Result:
    """Nearest-point distances from vertices, as Gaussian Surfels (Dai et al., 2024) computes them.

    The prediction is in the world frame, but the reference is in the normalised one, as it is shipped.
    `max_distance` replaces that script's 20 thousandths.
    """
    ours, theirs = used_points(predicted), to_world(stored_points(reference))
    if isinstance(predicted, Mesh):
        near = to_world(np.array([[-2.0] * 3, [2.0] * 3]))
        spacing = _SURFELS_SPACING / _THOUSANDTHS * to_world.scale
        ours = np.concatenate([ours, lattice_points(predicted, spacing, *near)])
    accuracy = Errors(ours, PointIndex(theirs).nearest(ours)[0])
    completeness = Errors(theirs, PointIndex(ours).nearest(theirs)[0])
    return _result(accuracy, completeness, to_world, max_distance or _SURFELS_MAX_DISTANCE, {"samples": None})


def _result(
    accuracy: Errors, completeness: Errors, to_world: Similarity, limit: float | None, details: dict[str, Any]
) -> Result:
    """Scores in thousandths of the radius, from errors in the world frame."""
    factor = _THOUSANDTHS / to_world.scale
    in_world = Comparison(accuracy, completeness, _FIGURE_THRESHOLD / factor)
    there, back = (Errors(errors.points, errors.distances * factor) for errors in (accuracy, completeness))
    scores = scores_below(there.distances, back.distances, limit or np.inf)
    if not scores:
        raise ReconError(describe_misalignment(accuracy.points, completeness.points, _REMEDY))
    details |= {"centre": list(to_world.translation), "radius": to_world.scale, "max_distance": limit}
    details |= {"predicted_points": len(there.points), "reference_points": len(back.points)}
    comparison, units = Comparison(there, back, _FIGURE_THRESHOLD), "thousandths of the radius"
    return Result(scores, units, details, comparison, misalignment_warnings(in_world, _REMEDY))
