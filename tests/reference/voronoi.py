import math

import torch


def cell_planes(sites, cell, others, lower, upper):
    """[K + 6, 3] unit normals and [K + 6] heights about the site: its bisectors with `others`, then the walls."""
    site = sites[cell].double()
    offsets = sites[others].double() - site
    lengths, axes = offsets.norm(dim=1), torch.eye(3).double()
    normals = torch.cat([offsets / lengths[:, None], -axes, axes])
    return normals, torch.cat([lengths / 2, site - lower, upper - site])


def faces(normals, heights):
    """[W] whether each plane is a face, which it is if the others leave some of its line with another. O(W^3)."""
    directions = torch.linalg.cross(normals[:, None], normals[None])
    squared_sines = directions.square().sum(-1, keepdim=True)
    points = heights[:, None, None] * normals[None] - heights[None, :, None] * normals[:, None]
    points = torch.linalg.cross(points, directions) / squared_sines
    slopes, rooms = directions @ normals.T, heights + 1e-12 - points @ normals.T
    crossings, parallel = rooms / slopes, slopes.abs() < 1e-12
    low = crossings.masked_fill(parallel | (slopes > 0), -math.inf).amax(-1)
    high = crossings.masked_fill(parallel | (slopes < 0), math.inf).amin(-1)
    return ((low < high) & (squared_sines[..., 0] > 1e-20) & ~(parallel & (rooms < 0)).any(-1)).any(1)


def moments(sites, lower, upper):
    """[N] volumes, [N, 3] centroids and [N] radii, from 64 rays against the bisectors with every other site."""
    steps = torch.arange(64).double()
    polar, azimuth = (1 - (steps + 0.5) / 32).acos(), steps * math.tau * (1 - 2 / (1 + math.sqrt(5)))
    rays = torch.stack([polar.sin() * azimuth.cos(), polar.sin() * azimuth.sin(), polar.cos()], dim=1)
    lengths = []
    for cell in range(len(sites)):
        normals, heights = cell_planes(sites, cell, (sites != sites[cell]).any(1), lower, upper)
        slopes = rays @ normals.T
        lengths.append(torch.where(slopes > 0, heights / slopes, math.inf).amin(1))
    lengths = torch.stack(lengths)
    cubes = (lengths**3).sum(1)
    return cubes * 4 * math.pi / (3 * 64), sites + 0.75 * lengths**4 @ rays / cubes[:, None], lengths.amax(1)
