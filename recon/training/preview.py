"""Small views of a mesh: a picture, and a copy light enough for a browser."""

import itertools
import math

import numpy as np
import torch
from torch.nn.functional import normalize

from cuda_ops.triangles import TriangleTree
from recon.geometry import Mesh, Similarity

_CLAY = (214, 190, 160)


def simplified(mesh: Mesh, max_vertices: int) -> Mesh:
    """The mesh in the working frame, with the vertices in each cell of a grid merged if there are too many."""
    vertices = Similarity.around(mesh.vertices)(mesh.vertices)
    if len(vertices) <= max_vertices:
        return Mesh(vertices, mesh.faces, mesh.colors)
    sample = mesh.faces[:: len(mesh.faces) // 10_000 + 1]
    area = np.linalg.norm(Mesh(vertices, sample).area_vectors(), axis=1).mean() * len(mesh.faces)
    for step in itertools.count():
        cells = ((vertices + 0.5) / (1.2**step * math.sqrt(1.5 * area / max_vertices))).astype(np.int64)
        keys = torch.from_numpy(cells[:, 0] << 40 | cells[:, 1] << 20 | cells[:, 2])
        _, rows, counts = (result.numpy() for result in keys.unique(return_inverse=True, return_counts=True))
        if len(counts) <= max_vertices:
            break

    def means(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(rows, column) / counts for column in values.T], axis=1)

    a, b, c = (faces := rows[mesh.faces]).T
    colors = None if mesh.colors is None else means(mesh.colors).round().astype(np.uint8)
    return Mesh(means(vertices), faces[(a != b) & (b != c) & (c != a)], colors)


def picture(mesh: Mesh, device: torch.device, size: int = 400) -> np.ndarray:
    """[size, 3 * size, 3] uint8: a mesh in the working frame from three sides, y up. Back faces are blue."""
    vertices = torch.from_numpy(mesh.vertices).to(device, torch.float32)
    faces = torch.from_numpy(mesh.faces).to(device)
    towards = normalize(vertices.new_tensor([[0.25, 0.2, 1], [1, 0.45, -0.7], [-0.7, -0.9, -0.3]]))
    right = normalize(torch.linalg.cross(vertices.new_tensor([[0, 1, 0]]), towards))
    up = torch.linalg.cross(towards, right)
    half_width = 1.04 * float((vertices @ torch.cat([right, up]).T).abs().max())
    steps = torch.linspace(-half_width, half_width, size, device=device)
    origins = 2 * towards[:, None] + steps[:, None] * right[:, None] - steps[:, None, None, None] * up[:, None]
    _, hits = TriangleTree(vertices, faces).cast_rays(origins, -towards[:, None])  # [row, view, column]

    corners = faces[hits]
    a, b, c = vertices[corners].unbind(-2)
    normals = normalize(torch.linalg.cross(b - a, c - a), dim=-1, eps=1e-30)
    facing = (normals * towards[:, None]).sum(-1, keepdim=True)
    lit = (facing.sign() * normals * normalize(towards + 0.7 * up - 0.5 * right)[:, None]).sum(-1, keepdim=True)
    albedo = vertices.new_tensor(_CLAY)
    if mesh.colors is not None:
        albedo = torch.from_numpy(mesh.colors).to(device)[corners].float().mean(-2)
    albedo = torch.where(facing < 0, vertices.new_tensor([110, 140, 200]), albedo)
    shaded = albedo * (0.2 + 0.2 * facing.abs() + 0.65 * lit.clamp_min(0))
    return shaded.masked_fill(hits[..., None] < 0, 255).clamp_max(255).flatten(1, 2).byte().cpu().numpy()
