import torch
from torch.linalg import cross, vecdot


def distances_to_faces(vertices, faces, queries):
    """[Q, F] the distance from each query to each triangle."""
    corners = vertices.double()[faces].unbind(1)
    queries = queries.double()[:, None]
    normal = cross(corners[1] - corners[0], corners[2] - corners[0])
    to_edges, inside = [], True
    for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
        edge, offset = end - start, queries - start
        share = (vecdot(offset, edge) / vecdot(edge, edge)).nan_to_num().clamp(0, 1)
        to_edges.append((offset - share[..., None] * edge).norm(dim=-1))
        inside &= vecdot(offset, cross(normal, edge)) > 1e-20
    to_plane = vecdot(queries - corners[0], normal).abs() / normal.norm(dim=-1)
    return torch.where(inside, to_plane, torch.stack(to_edges).amin(0))


def hit_distances(vertices, faces, origins, directions):
    """[R, F] the distance along each ray to each triangle, by Cramer's rule; infinite where it misses."""
    a, b, c = vertices.double()[faces][None].unbind(2)
    forward = torch.nn.functional.normalize(directions.double())[:, None]
    offset, normal = origins.double()[:, None] - a, cross(b - a, c - a)
    determinant = -vecdot(forward, normal)
    u = vecdot(c - a, cross(offset, forward)) / determinant
    v = vecdot(a - b, cross(offset, forward)) / determinant
    distance = vecdot(offset, normal) / determinant
    return distance.where((u >= 0) & (v >= 0) & (u + v <= 1) & (distance >= 0), torch.inf)
