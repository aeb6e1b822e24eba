"""Where a cloud was measured from, if one place or direction sees all of it."""

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import normalize

from cuda_ops.neighbors import NeighborTree
from recon.representations.kernel_field.raw.neighborhoods import Neighborhoods, along, gather
from recon.representations.kernel_field.raw.sheets import Sheets

_NUM_PROBES = 2000
_MOST_HIDDEN = 0.2  # Of a closed surface, half is hidden.
_LEAST_FACING = 0.3  # The mean cosine. Seen edge-on, a tube hides nothing either.


def towards_viewer(
    points: Tensor, around: Neighborhoods, sheets: Sheets, sensors: Tensor | None, origin: Tensor
) -> Tensor | None:
    """[N, 3] unit directions to where each point was seen from, zero if unknown; or None if that is so for all.

    Args:
        points: [N, 3] in the working frame.
        around, sheets: Theirs.
        sensors: [N, 3] as the file gives them, NaN where it does not.
        origin: [3] that of the input's frame, where a depth camera or a scanner on a tripod usually stands.
    """
    probes = (around.are_flat | (sheets.labels > 0)).nonzero()[:, 0]
    probes = probes[:: len(probes) // _NUM_PROBES + 1]
    can_tell = len(probes) >= min(len(points) / 10, _NUM_PROBES / 4)

    def sees_all(image: Tensor, directions: Tensor) -> bool:
        return can_tell and _is_one_layer(points, around, sheets, probes, image, directions)

    if sensors is not None and len(known := sensors[sensors.isfinite().all(1)]):
        directions = normalize(sensors - points).nan_to_num(0)
        # Some programs store a shift as the one pose.
        if (known != known[0]).any() or len(known) < len(points) or not can_tell or sees_all(directions, directions):
            return directions
    if not can_tell:
        return None
    if origin.norm() < 10:
        directions = normalize(origin - points)
        shows_an_object = origin.norm() > 1 and around.convexity(points, sheets.facing(directions)) > 0.2
        if (shows_an_object or _thins_out_from(origin, points, around)) and sees_all(directions, directions):
            return directions
    up, normals = points.new_tensor([0, 0, 1]), sheets.normals[probes]
    for direction in (up, torch.linalg.eigh(normals.T @ normals)[1][:, -1]):
        directions = direction.expand_as(points)
        if sees_all(points - (points @ direction)[:, None] * direction, directions):
            if direction is up:  # Terrain is seen from above, whatever its shape.
                return directions
            return directions if around.convexity(points, sheets.facing(directions)) > 0 else -directions
    return None


def _thins_out_from(place: Tensor, points: Tensor, around: Neighborhoods) -> bool:
    """Whether the points are spread more evenly in angle than in space. That tells a room from a solid."""
    log_areas = around.areas.log()
    log_angles = log_areas - (points - place).square().sum(1).clamp_min(1e-12).log()
    # By the bulk of the points, or one sparse neighbour would make a room of a solid around the origin.
    in_angle, in_space = (logs.quantile(logs.new_tensor([0.15, 0.85])).diff() for logs in (log_angles, log_areas))
    return bool(in_angle < 0.85 * in_space)


def _is_one_layer(
    points: Tensor, around: Neighborhoods, sheets: Sheets, probes: Tensor, image: Tensor, directions: Tensor
) -> bool:
    """Whether the points that are next to the probes in an [N, 3] image lie in the probes' planes."""
    rows, normals = NeighborTree(image).query(image[probes], 8)[1][:, 1:], sheets.normals[probes]
    heights = along(gather(points, rows) - points[probes, None], normals).abs() - 4 * around.noise
    labels = gather(sheets.labels, rows)
    in_other_sheet = (labels > 0) & (labels != sheets.labels[probes, None])  # As on the far side of a thin wall.
    hidden = (heights > torch.where(in_other_sheet, 0.1, 0.6) * around.planes.widths[probes, None]).float().mean(1)
    areas, cosines = around.areas[probes], vecdot(normals, directions[probes]).abs()
    areas = areas.clamp_max(areas.quantile(0.995))
    # By area, a sparse back shows; by count, a dense object on a wide floor does.
    hides = any(seen @ hidden > _MOST_HIDDEN * seen.sum() for seen in (areas * cosines, cosines))
    faces_away = (vecdot(sheets.facing(directions)[probes], directions[probes]) < -0.5).float()
    wraps_round = faces_away.mean() > 0.02 or areas @ faces_away > 0.04 * areas.sum()
    return bool(areas @ cosines > _LEAST_FACING * areas.sum() and not hides and not wraps_round)
