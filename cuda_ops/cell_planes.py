"""The planes that may bound a Voronoi cell, and the lines in which they meet.

A plane is a unit normal n and a height h, and keeps the points y with n · y <= h, where y is relative to the cell's
site. A table of planes is [C, W, 4]; kernels take it flat. The lanes of a packet are planes of one cell.
"""

import quadrants as qd
from torch import Tensor

from cuda_ops.runtime import Array, Floats, Ints2, Static, Value, Vectors, kernel, packets


@kernel
def _build_planes(sites: Vectors, box: Vectors, candidates: Ints2, planes: Floats) -> None:
    for row, slot in qd.ndrange(candidates.shape[0], candidates.shape[1] + 5):
        site, wall = sites[candidates[row, 0]], slot + 1 - candidates.shape[1]
        normal, height = qd.math.vec3(0.0), 1.0  # Void: it keeps every point.
        if wall < 0:
            other = sites[candidates[row, slot + 1]]
            squared = (other - site).norm_sqr()
            # Padding and repeats of the site have no bisector, and a repeat of the last candidate has no new one.
            if squared > 1e-30 and (other != sites[candidates[row, slot]]).any():
                inverse = 1 / qd.sqrt(squared)
                normal, height = (other - site) * inverse, 0.5 * squared * inverse
        else:
            normal = qd.Vector([qd.select(wall >> 1 == axis, 2.0 * (wall & 1) - 1, 0.0) for axis in range(3)])
            height = qd.max(normal.dot(box[wall & 1] - site), 0.0)
        at = (row * (candidates.shape[1] + 5) + slot) << 2
        planes[at], planes[at + 1], planes[at + 2], planes[at + 3] = normal[0], normal[1], normal[2], height


def build_planes(sites: Tensor, box: Tensor, candidates: Tensor) -> Tensor:
    """The [C, K + 6, 4] planes of C cells: their K bisectors, then the six walls of the box.

    Args:
        sites: [N, 3] contiguous float32.
        box: [2, 3] the lower and upper corner.
        candidates: [C, 1 + K] int32, each cell's own site and then others, padded with its own.
    """
    planes = sites.new_empty(len(candidates), candidates.shape[1] + 5, 4)
    _build_planes(sites, box, candidates, planes.view(-1))
    return planes


def plane_packets(planes: Tensor) -> tuple[Tensor, int, int, int]:
    """A table as kernels take it: flat, with its width, the packets of one cell and their lanes."""
    return planes.view(-1), planes.shape[1], *packets(planes[0])


@qd.func
def load_plane(planes: Array, row: qd.i32) -> Value:
    return planes[row << 2], planes[row << 2 | 1], planes[row << 2 | 2], planes[row << 2 | 3]


@qd.func
def dot(a: Value, b: Value) -> Value:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@qd.func
def plane_frames(planes: Array, first: qd.i32, last: qd.i32, lanes: Static) -> Value:
    """For a packet of planes: the point nearest the site, two unit tangents, and the normal's squared length.

    Lanes beyond the row `last` repeat it. The tangents are those of Duff et al. (2017).
    """
    rows = [qd.min(first + lane, last) << 2 for lane in range(lanes)]
    x, y, z, height = [qd.Vector([planes[row | column] for row in rows]) for column in range(4)]
    sign = qd.select(z < 0, x * 0 - 1, x * 0 + 1)
    a = -1 / (sign + z)
    b = x * y * a
    foot = [x * height, y * height, z * height]
    return foot, [1 + sign * x * x * a, sign * b, -1 * sign * x], [b, sign + y * y * a, -1 * y], x * x + y * y + z * z


@qd.func
def meeting_line(foot: Value, u: Value, v: Value, plane: Value) -> Value:
    """Where a packet of planes meets one more: the point nearest the site, the direction, and the squared sine
    between the planes. Below a squared sine of 1e-12 they are parallel, and the line means nothing.
    """
    a, b = dot(u, plane), dot(v, plane)
    squared_sine = a * a + b * b
    inverse = 1 / qd.sqrt(qd.max(squared_sine, 1e-12))
    a, b, distance = a * inverse, b * inverse, (plane[3] - dot(foot, plane)) * inverse
    point = [foot[axis] + distance * (a * u[axis] + b * v[axis]) for axis in range(3)]
    return point, [a * v[axis] - b * u[axis] for axis in range(3)], squared_sine


@qd.func
def slack_at(point: Value) -> Value:
    """How far a point may lie beyond a plane through rounding alone."""
    return 1e-6 * qd.sqrt(dot(point, point))


@qd.func
def crossing(point: Value, direction: Value, slack: Value, plane: Value) -> Value:
    """The parameter at which lines cross a plane, and their slope, which is positive if they leave the cell there.

    A parallel line leaves far ahead if the plane keeps it, and far behind if not. So a plane that holds the line
    does not clip it, and needs no special case.
    """
    slope = dot(direction, plane)
    slope = qd.select(slope * slope < 1e-12, 1e-20, slope)
    return (plane[3] + slack - dot(point, plane)) / slope, slope
