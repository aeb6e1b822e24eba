"""Which planes are faces of their Voronoi cell: a 2D feasibility problem on each (CVTSplat, section 3.3)."""

from dataclasses import dataclass

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.cell_planes import (
    build_planes,
    crossing,
    dot,
    load_plane,
    meeting_line,
    plane_frames,
    plane_packets,
    slack_at,
)
from cuda_ops.lanes import lowest
from cuda_ops.runtime import Floats, Ints, Ints2, Static, kernel, simd_kernel


@simd_kernel
def _test_planes(planes: Floats, width: qd.i32, blocks: qd.i32, lanes: Static, feasible: Ints2) -> None:
    # Seidel's algorithm: keep the point of the plane nearest to the site that obeys the constraints so far.
    for row, block in qd.ndrange(feasible.shape[0], blocks):
        base, first = row * width, block * lanes
        foot, u, v, alive = plane_frames(planes, base + first, base + width - 1, lanes)
        best = [foot[axis] * 1 for axis in range(3)]
        tolerance = qd.select(alive > 0, slack_at(best), 1e30)  # Huge once a plane has failed.
        for j in range(base, base + width):
            plane = load_plane(planes, j)
            room = plane[3] + tolerance - dot(best, plane)
            if lowest(room) < 0:
                point, direction, squared_sine = meeting_line(foot, u, v, plane)
                slack = slack_at(point)
                low, high = qd.select(squared_sine > 1e-12, slack * 0 - 1e9, 2e9), slack * 0 + 1e9
                for k in range(base, j):
                    t, slope = crossing(point, direction, slack, load_plane(planes, k))
                    low, high = qd.select(slope > 0, low, qd.max(low, t)), qd.select(slope > 0, qd.min(high, t), high)
                t = qd.max(low, qd.min(high, 0.0))
                for axis in qd.static(range(3)):
                    best[axis] = qd.select(room < 0, point[axis] + qd.min(t, 1e9) * direction[axis], best[axis])
                tolerance = qd.select(room < 0, qd.select(low <= high, slack, 1e30), tolerance)
                if lowest(tolerance) >= 1e30:
                    break
        for lane in range(qd.min(lanes, width - first)):
            feasible[row, first + lane] = qd.i32(tolerance[lane] < 1e30)


@kernel
def _pack_faces(
    candidates: Ints2, feasible: Ints2, planes: Floats, counts: Ints, adjacent: Ints2, degrees: Ints
) -> None:
    for row in range(candidates.shape[0]):
        width, count, degree = feasible.shape[1], 0, 0
        for slot in range(width):
            if feasible[row, slot]:
                plane = load_plane(planes, row * width + slot)
                for column in qd.static(range(4)):
                    planes[(row * width + count) << 2 | column] = plane[column]
                count += 1
                if slot < width - 6:
                    adjacent[row, degree] = candidates[row, slot + 1]
                    degree += 1
        for slot in range(degree, adjacent.shape[1]):
            adjacent[row, slot] = candidates[row, 0]
        counts[row], degrees[row] = count, degree


@dataclass(frozen=True)
class Faces:
    """The faces of C cells, in the order of their K candidates.

    Attributes:
        cells: [C] int32, each cell's site.
        planes: [C, K + 6, 4] the planes of the faces first, walls included. See `cuda_ops.cell_planes`.
        counts: [C] int32, how many of those there are.
        adjacent: [C, K] int32, the sites across the faces, padded with the cell's own.
        degrees: [C] int32, how many of those there are.
    """

    cells: Tensor
    planes: Tensor
    counts: Tensor
    adjacent: Tensor
    degrees: Tensor


def find_faces(sites: Tensor, box: Tensor, candidates: Tensor) -> Faces:
    """Cut cells out of a box by their candidates' bisectors. A plane that only touches a cell counts as a face.

    The arguments are those of `build_planes`. It is fastest if the nearest candidates come first.
    """
    planes = build_planes(sites, box, candidates)
    feasible = planes.new_empty(planes.shape[:2], dtype=torch.int32)
    _test_planes(*plane_packets(planes), feasible)
    adjacent = candidates.new_empty(len(candidates), candidates.shape[1] - 1)
    counts, degrees = (candidates.new_empty(len(candidates)) for _ in range(2))
    _pack_faces(candidates, feasible, planes.view(-1), counts, adjacent, degrees)
    return Faces(candidates[:, 0].contiguous(), planes, counts, adjacent, degrees)
