"""Plain twins of the Delaunay tetrahedra and of marching them."""

from itertools import combinations

import numpy as np


def _determinant(a, b, c):
    return sum(a[i] * (b[i - 2] * c[i - 1] - b[i - 1] * c[i - 2]) for i in range(3))


def delaunay(sites):
    """The circumcentre of each Delaunay tetrahedron of a few [N, 3] integer sites, by its ascending corners.

    In Python's integers, with each squared norm raised by a tiny amount that grows steeply with the site's row.
    """
    points, steep = np.array(sites.tolist(), dtype=object), 2**200
    unit = steep ** (len(points) + 1)
    lifts = (points * points).sum(1) * unit + np.array([steep**row for row in range(len(points))], dtype=object)
    found = {}
    for first, *rest in combinations(range(len(points)), 4):
        offsets, heights = points - points[first], lifts - lifts[first]
        if volume := _determinant(*offsets[rest]):
            columns = list(offsets[rest].T)
            slope = [_determinant(*columns[:axis], heights[rest], *columns[axis + 1 :]) for axis in range(3)]
            if ((heights * volume - offsets.dot(slope)) * volume >= 0).all():
                found[first, *rest] = np.array([part / (2 * volume * unit) for part in slope])
    return found


def circumcenters(sites, tetrahedra):
    corners = np.asarray(sites, dtype=np.float64)[tetrahedra]
    edges = corners[:, 1:] - corners[:, :1]
    return corners[:, 0] + np.linalg.solve(2 * edges, (edges**2).sum(2, keepdims=True))[..., 0]


def volumes(sites, tetrahedra):
    corners = np.asarray(sites, dtype=np.float64)[np.asarray(tetrahedra)]
    return np.linalg.det(corners[:, 1:] - corners[:, :1]) / 6


def crossings(sites, sdf, tetrahedra):
    """[V, 3] the zero on each edge whose ends differ in sign."""
    edges = {edge for row in tetrahedra.tolist() for edge in combinations(sorted(row), 2)}
    inside = (sdf < 0).tolist()
    a, b = np.array([(a, b) for a, b in edges if inside[a] != inside[b]]).T
    return sites[a].lerp(sites[b], (sdf[a] / (sdf[a] - sdf[b])).clamp(1e-3, 1 - 1e-3)[:, None])
