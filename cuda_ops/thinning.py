"""Greedy thinning of points to a minimum spacing, in parallel."""

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.box_tree import backtrack, box_distance, build_boxes, descend
from cuda_ops.hilbert import hilbert_order
from cuda_ops.runtime import Array, Doubles2, Floats3, Ints, Static, kernel

_LEAF_SIZE = 16


@qd.func
def _sweep(
    points: Array,
    turns: Array,
    boxes: Array,
    leaf_size: qd.i32,
    radius: qd.f64,
    point: qd.i32,
    strike: Static,
    alive: Array,
) -> qd.i32:
    """Strike out the later neighbours, or else count the living ones, giving -1 if one is earlier."""
    x, y, z = [points[point, axis] for axis in range(3)]
    near_x, near_y, near_z = qd.f32(x), qd.f32(y), qd.f32(z)
    rounding = 3e-7 * (qd.abs(near_x) + qd.abs(near_y) + qd.abs(near_z))  # The boxes are float32.
    bound = (1.00001 * qd.f32(radius) + rounding) ** 2
    num_leaves, turn, later = boxes.shape[0] // 2, turns[point], 0
    node, trail = num_leaves + point // leaf_size, num_leaves - 1  # From its own leaf outwards.
    while node != 0 and later >= 0:
        reach = box_distance(boxes, node, near_x, near_y, near_z)
        while reach < bound and node < num_leaves:
            left = box_distance(boxes, 2 * node, near_x, near_y, near_z)
            right = box_distance(boxes, 2 * node + 1, near_x, near_y, near_z)
            node, trail = descend(node, trail, left, right, bound)
            reach = qd.min(left, right)
        if reach < bound:
            start = (node - num_leaves) * leaf_size
            for other in range(start, qd.min(start + leaf_size, points.shape[0])):
                dx, dy, dz = x - points[other, 0], y - points[other, 1], z - points[other, 2]
                if dx * dx + dy * dy + dz * dz <= radius * radius:
                    if qd.static(strike):
                        if turns[other] > turn:
                            alive[other] = 0
                    elif alive[other] and later >= 0:
                        later = qd.select(turns[other] < turn, -1, later + qd.i32(other != point))
        node, trail = backtrack(node, trail)
    return later


@kernel
def _decide(
    points: Doubles2,
    turns: Ints,
    boxes: Floats3,
    leaf_size: qd.i32,
    radius: qd.f64,
    pending: Ints,
    alive: Ints,
    kept: Ints,
) -> None:
    # A point is kept once all its earlier neighbours are dead. Seeing a death late only delays that by a
    # round, so the outcome does not depend on the order of the threads.
    for slot in range(pending.shape[0]):
        point = pending[slot]
        if alive[point]:
            later = _sweep(points, turns, boxes, leaf_size, radius, point, False, alive)
            kept[point] = qd.i32(later >= 0)
            if later > 0:
                _sweep(points, turns, boxes, leaf_size, radius, point, True, alive)


def thin(points: Tensor, turns: Tensor, radius: float, *, coherent: bool = False) -> Tensor:
    """Visit points in turn. One that is still alive is kept, and kills the others within the radius.

    The result is that of visiting them one by one. With random turns it takes about log N parallel rounds
    (Blelloch, Fineman and Shun, 2012).

    Args:
        points: [N, 3] finite float64.
        turns: [N] distinct int32. The lowest is visited first.
        radius: Positive, and inclusive.
        coherent: Consecutive rows are already close together, so skip sorting them. Affects speed alone.

    Returns:
        [N] whether each point is kept.

    >>> thin(torch.tensor([[0.0, 0, 0], [1, 0, 0], [2, 0, 0]]).double(), torch.arange(3).int(), 1.0)
    tensor([ True, False,  True])
    """
    if not len(points):
        return torch.empty_like(turns, dtype=torch.bool)
    if not coherent:
        order = hilbert_order(points.float())
        is_kept = thin(points[order], turns[order], radius, coherent=True)
        return torch.empty_like(is_kept).index_copy_(0, order, is_kept)
    points, turns = points.contiguous(), turns.contiguous()
    boxes = build_boxes(rounded := points.float(), rounded, _LEAF_SIZE)
    alive, kept = torch.ones_like(turns), torch.zeros_like(turns)
    pending = torch.arange(len(points), dtype=torch.int32, device=points.device)
    while len(pending):
        _decide(points, turns, boxes, _LEAF_SIZE, radius, pending, alive, kept)
        pending = pending[alive.index_select(0, pending) > kept.index_select(0, pending)]
    return kept.bool()
