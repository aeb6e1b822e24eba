"""Finding the sites that cut a Voronoi cell but were not among its candidates.

A cell is complete exactly if, at each of its corners, the ball that passes through its site holds no other site.
Most such balls lie inside the ball that was searched for candidates. The rest are looked up in the tree.
"""

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.adjacency import Faces
from cuda_ops.ball_search import LEAF_SIZE
from cuda_ops.box_tree import backtrack, descend, packet_reach
from cuda_ops.cell_planes import crossing, dot, load_plane, meeting_line, plane_frames, plane_packets, slack_at
from cuda_ops.lanes import load_packet, lowest
from cuda_ops.runtime import Floats, Floats2, Floats3, Ints, Static, packets, simd_kernel


@simd_kernel
def _find_open_corners(
    sites: Floats2,
    centers: Floats2,
    reaches: Floats,
    cells: Ints,
    counts: Ints,
    planes: Floats,
    width: qd.i32,
    blocks: qd.i32,
    lanes: Static,
    corners: Floats3,
    num_corners: Ints,
) -> None:
    for row, block in qd.ndrange(cells.shape[0], blocks):
        base, first, count = row * width, block * lanes, counts[row]
        if first < count - 2:
            center = [centers[cells[row], axis] - sites[cells[row], axis] for axis in range(3)]
            own = qd.Vector([float(lane) for lane in range(lanes)]) + first
            foot, u, v, _ = plane_frames(planes, base + first, base + count - 1, lanes)
            for j in range(first + 1, count - 1):
                point, direction, squared_sine = meeting_line(foot, u, v, load_plane(planes, base + j))
                slack, zeros = slack_at(point), own * 0
                ends, end_faces = [zeros - 1e9, zeros + 1e9], [zeros * 1, zeros * 1]
                for k in range(count):
                    t, slope = crossing(point, direction, slack, load_plane(planes, base + k))
                    low, high = qd.select(slope > 0, ends[0], t), qd.select(slope > 0, t, ends[1])
                    end_faces[0] = qd.select(low > ends[0], zeros + k, end_faces[0])
                    end_faces[1] = qd.select(high < ends[1], zeros + k, end_faces[1])
                    ends[0], ends[1] = qd.max(ends[0], low), qd.min(ends[1], high)
                length = qd.select(own < j, qd.select(squared_sine > 1e-12, ends[1] - ends[0], -1.0), -1.0)
                for side in qd.static(range(2)):
                    corner = [point[axis] + ends[side] * direction[axis] for axis in range(3)]
                    offset = [corner[axis] - center[axis] for axis in range(3)]
                    room = reaches[row] - qd.sqrt(dot(corner, corner)) - qd.sqrt(dot(offset, offset))
                    # Of a corner's three edges, that between its first two faces reports it.
                    room = qd.select(length >= 0, qd.select(end_faces[side] > j, room, 0.0), 0.0)
                    if lowest(room) < 0:
                        for lane in range(lanes):
                            if room[lane] < 0:
                                slot = qd.atomic_add(num_corners[row], 1)
                                if slot < corners.shape[1]:
                                    for axis in qd.static(range(3)):
                                        corners[row, slot, axis] = corner[axis][lane]


@simd_kernel
def _find_intruders(
    sites: Floats2,
    boxes: Floats3,
    leaf_size: qd.i32,
    origins: Floats2,
    corners: Floats2,
    num_packets: qd.i32,
    lanes: Static,
    intruders: Ints,
) -> None:
    qd.loop_config(block_dim=128 if lanes == 1 else 16)
    for packet in range(num_packets):
        first, num_leaves = packet * lanes, boxes.shape[0] // 2
        origin = [load_packet(origins, first, axis, lanes) for axis in range(3)]
        # A ball a little smaller, which leaves out the sites that define the corner.
        corner = [load_packet(corners, first, axis, lanes) * (1 - 3e-5) for axis in range(3)]
        x, y, z = [origin[axis] + corner[axis] for axis in range(3)]
        squared_radius = dot(corner, corner)
        bound, deepest, intruder = squared_radius, x * 0, qd.Vector([-1] * lanes)
        node, trail = 1, 0
        while node != 0:
            reach = packet_reach(boxes, node, x, y, z, bound)
            while reach < 1e35 and node < num_leaves:
                left = packet_reach(boxes, 2 * node, x, y, z, bound)
                right = packet_reach(boxes, 2 * node + 1, x, y, z, bound)
                node, trail = descend(node, trail, left, right, 1e35)
                reach = qd.min(left, right)
            if reach < 1e35:
                start = (node - num_leaves) * leaf_size
                for i in range(start, qd.min(start + leaf_size, sites.shape[0])):
                    # The radius squared less the distance squared, from differences that small cells keep exact.
                    offset = [sites[i, axis] - origin[axis] for axis in range(3)]
                    depth = 2 * dot(offset, corner) - dot(offset, offset)
                    intruder = qd.select(depth > deepest, qd.Vector([i] * lanes), intruder)
                    deepest = qd.max(depth, deepest)
                bound = squared_radius - deepest
            node, trail = backtrack(node, trail)
        for lane in range(qd.min(lanes, intruders.shape[0] - first)):
            intruders[first + lane] = intruder[lane]


def missed_sites(sites: Tensor, boxes: Tensor, faces: Faces, centers: Tensor, reaches: Tensor) -> tuple[Tensor, Tensor]:
    """For each corner of a cell that another site cuts off, the site nearest to that corner.

    Args:
        sites, centers: [N, 3] contiguous float32.
        boxes: The tree of `sites`, with leaves of `LEAF_SIZE`.
        faces: C cells.
        reaches: [C] no site nearer than this to a cell's centre is missing.

    Returns:
        [M] int64 rows of `faces`, ascending, and [M] int32 sites that they miss. A pair may repeat.
    """
    capacity = 2 * faces.planes.shape[1]  # A polyhedron of F faces has at most 2F - 4 corners.
    corners, counts = sites.new_empty(len(faces.cells), capacity, 3), torch.zeros_like(faces.counts)
    _find_open_corners(
        sites, centers, reaches, faces.cells, faces.counts, *plane_packets(faces.planes), corners, counts
    )
    counts = counts.clamp_max(capacity).long()
    rows = torch.repeat_interleave(counts)
    intruders = faces.cells.new_empty(len(rows))
    if len(rows):
        slots = torch.arange(len(rows), device=rows.device) - (counts.cumsum(0) - counts)[rows]
        corners = corners.view(-1, 3).index_select(0, rows * capacity + slots)
        origins = sites.index_select(0, faces.cells[rows])
        _find_intruders(sites, boxes, LEAF_SIZE, origins, corners, *packets(corners), intruders)
    cut = (intruders >= 0).nonzero()[:, 0]
    return rows[cut], intruders[cut]
