"""Dense twins of the meshing ops, and checks of a mesh's topology."""

import numpy as np
import torch


def edge_crossings(values):
    """[V, 3] where the linear interpolant of a dense grid is zero, on each edge whose ends differ in sign."""
    crossings = []
    for axis in range(3):
        length = values.shape[axis] - 1
        near, far = values.narrow(axis, 0, length), values.narrow(axis, 1, length)
        crossed = (near < 0) != (far < 0)
        positions = crossed.nonzero().float()
        positions[:, axis] += (near / (near - far))[crossed].clamp(1e-3, 1 - 1e-3)
        crossings.append(positions)
    return torch.cat(crossings)


def connected_components(groups, num_nodes):
    labels = torch.arange(num_nodes)
    for _ in range(num_nodes):
        lowest = labels[groups].amin(1, keepdim=True).expand_as(groups)
        labels = labels.scatter_reduce(0, groups.flatten(), lowest.flatten(), "amin")
    return labels


def directed_edges(faces):
    return np.asarray(faces)[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).astype(np.int64)


def is_closed_manifold(faces):
    """Each edge is used once in each direction, and the faces around each vertex form one fan."""
    faces = np.asarray(faces)
    fans = {}
    for shift in range(3):
        for center, start, end in np.roll(faces, shift, axis=1).tolist():
            if start in fans.setdefault(center, {}):
                return False
            fans[center][start] = end
    for fan in fans.values():
        vertex = first = next(iter(fan))
        while vertex in fan:
            vertex = fan.pop(vertex)
        if fan or vertex != first:
            return False
    return len(faces) > 0


def euler_characteristic(faces):
    return len(np.unique(faces)) - len(np.unique(np.sort(directed_edges(faces)), axis=0)) + len(faces)


def volume(vertices, faces):
    return np.linalg.det(np.asarray(vertices, dtype=np.float64)[np.asarray(faces)]).sum() / 6
