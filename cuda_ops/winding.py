"""The generalised winding number of oriented points (Barill et al., SIGGRAPH 2018)."""

import math

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.box_tree import backtrack, build_boxes
from cuda_ops.lanes import load_packet, lowest
from cuda_ops.runtime import Array, Floats, Floats2, Static, Value, packets, simd_kernel

_LEAF_SIZE = 8
_OPENING = 2.0  # A node stands in for its points from this many radii away.


@qd.func
def _solid_angle(discs: Array, row: qd.i32, x: Value, y: Value, z: Value, softening: qd.f32) -> Value:
    dx, dy, dz = discs[row, 0] - x, discs[row, 1] - y, discs[row, 2] - z
    squared = dx * dx + dy * dy + dz * dz + softening
    return (dx * discs[row, 3] + dy * discs[row, 4] + dz * discs[row, 5]) / (squared * qd.sqrt(squared))


@simd_kernel
def _sum_angles(
    discs: Floats2,
    nodes: Floats2,
    leaf_size: qd.i32,
    queries: Floats2,
    num_packets: qd.i32,
    lanes: Static,
    angles: Floats,
) -> None:
    qd.loop_config(block_dim=128 if lanes == 1 else 16)
    for packet in range(num_packets):
        first, last, num_leaves = packet * lanes, queries.shape[0] - 1, nodes.shape[0] // 2
        x, y, z = [load_packet(queries, first, axis, lanes) for axis in range(3)]
        angle = x * 0
        # A lane that has taken a node whole sits out the leaves up to here, so other lanes do not change its sum.
        done_until = qd.Vector([0.0] * lanes)
        node, trail = 1, 0
        while node != 0:
            span = num_leaves >> (31 - qd.math.clz(node))
            end = (node + 1) * span - num_leaves
            dx, dy, dz = nodes[node, 0] - x, nodes[node, 1] - y, nodes[node, 2] - z
            margin = qd.select(done_until < end, dx * dx + dy * dy + dz * dz - nodes[node, 6], 0.0)
            angle = angle + qd.select(margin > 0, _solid_angle(nodes, node, x, y, z, 1e-20), 0.0)
            done_until = qd.select(margin > 0, end + x * 0, done_until)
            if lowest(done_until) < end and node < num_leaves:
                node, trail = 2 * node, 2 * trail + 1
            else:
                if lowest(done_until) < end:
                    for i in range((end - 1) * leaf_size, qd.min(end * leaf_size, discs.shape[0])):
                        near = _solid_angle(discs, i, x, y, z, discs[i, 6])
                        angle = angle + qd.select(done_until < end, near, 0.0)
                node, trail = backtrack(node, trail)
        for lane in range(qd.min(lanes, last + 1 - first)):
            angles[first + lane] = angle[lane]


class WindingTree:
    """Tells inside from outside by all points at once: about 1 inside a closed surface, and 0 outside."""

    def __init__(self, points: Tensor, normals: Tensor, areas: Tensor) -> None:
        """Takes [N, 3] float32 points in Hilbert order, their unit normals, and the [N] area that each stands for."""
        areas = areas[:, None]
        # A disc seen from close by is softened over its own radius.
        self._discs = torch.cat([points, areas * normals, areas / math.pi], dim=1)
        boxes = build_boxes(points, points, _LEAF_SIZE)
        sums = points.new_zeros(len(boxes) // 2 * _LEAF_SIZE, 7)
        sums[: len(points)] = torch.cat([areas * points, areas * normals, areas], dim=1)
        levels = [sums.view(-1, _LEAF_SIZE, 7).sum(1)]
        while len(levels[-1]) > 1:
            levels.append(levels[-1][::2] + levels[-1][1::2])
        sums = torch.cat([levels[-1], *reversed(levels)])  # Row 0 is no node.
        centers = sums[:, :3] / sums[:, 6:].clamp_min(1e-30)
        radii = torch.maximum(centers - boxes[:, 0], boxes[:, 1] - centers).clamp_min(0)
        reach = _OPENING**2 * (radii.square().sum(1, keepdim=True) + sums[:, 6:] / math.pi)
        self._nodes = torch.cat([centers, sums[:, 3:6], reach], dim=1)

    def __call__(self, queries: Tensor) -> Tensor:
        """[Q, 3] float32, best with neighbours close together -> [Q] winding numbers, within about 0.1."""
        angles = queries.new_empty(len(queries))
        if len(queries):
            _sum_angles(self._discs, self._nodes, _LEAF_SIZE, queries.contiguous(), *packets(queries), angles)
        return angles / (4 * math.pi)
