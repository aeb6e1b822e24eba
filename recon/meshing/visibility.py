"""Which photos see each vertex of a mesh, and the colours that they give it."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from cuda_ops.neighbors import NeighborTree
from cuda_ops.z_buffer import ZBuffer
from recon.geometry.camera import Camera
from recon.geometry.photo_scene import Photo
from recon.meshing.cleaning import area_vectors

_NORMAL_RINGS = 3


def _smooth_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """[V, 3] unit normals, from the area vectors of the faces within a few rings of each vertex."""
    columns = faces.T.contiguous()
    of_faces = area_vectors(vertices, faces).T
    for ring in range(_NORMAL_RINGS):
        # Sums of integers do not depend on the order in which a GPU adds them.
        whole = (of_faces / of_faces.abs().max().clamp_min(1e-37) * 2.0**40).long().contiguous()
        sums = whole.new_zeros(3, len(vertices))
        for total, component in zip(sums, whole, strict=True):
            for column in columns:
                total.index_add_(0, column, component)
        normals = sums.float()
        if ring + 1 < _NORMAL_RINGS:
            of_faces = torch.stack([part.index_select(0, columns.view(-1)).view(3, -1).sum(0) for part in normals])
    return torch.nn.functional.normalize(normals.T.contiguous())


def observe(
    vertices: Tensor, faces: Tensor, photos: Iterable[tuple[Camera, Photo]], max_angle: float = 85.0
) -> tuple[Tensor, Tensor]:
    """Count the views that see each vertex, and blend their colours, favouring frontal and near views.

    A view sees a vertex that is in its frame, within two pixels of its mask, not hidden by the mesh, and facing it.

    Args:
        vertices: [V, 3] float32.
        faces: [F, 3] int32, counter-clockwise from outside.
        photos: In the mesh's frame. Only one is held at a time.
        max_angle: In degrees, between a vertex's smoothed normal and the way to a camera.

    Returns:
        [V] int32 numbers of views, and [V, 3] uint8 colours. An unseen vertex has the colour of the nearest seen
        one, or is grey if there is none.
    """
    views_seen = vertices.new_zeros(len(vertices), dtype=torch.int32)
    colors = vertices.new_full((len(vertices), 3), 128, dtype=torch.uint8)
    if not len(faces):
        return views_seen, colors
    vertices, faces = vertices.detach().contiguous(), faces.int().contiguous()
    normals, min_cosine = _smooth_normals(vertices, faces), math.cos(math.radians(max_angle))
    color_sums, weight_sums = torch.zeros_like(vertices), vertices.new_zeros(len(vertices))
    for camera, photo in photos:
        mask = np.full(photo.rgb.shape[:2], 255, np.uint8) if photo.mask is None else photo.mask
        rgba = torch.from_numpy(np.stack([*photo.rgb.transpose(2, 0, 1), mask], axis=-1)).to(vertices.device)
        pose = torch.tensor(camera.intrinsics @ camera.rotation), torch.tensor(camera.center)
        z_buffer = ZBuffer(vertices, faces, *pose, camera.size)
        z_buffer.add_photo(rgba, normals, min_cosine, views_seen, color_sums, weight_sums)

    seen, unseen = views_seen.nonzero()[:, 0], (views_seen == 0).nonzero()[:, 0]
    if len(seen):
        colors[seen] = (color_sums[seen] / weight_sums[seen, None]).round().byte()
    if len(seen) and len(unseen):
        colors[unseen] = colors[seen[NeighborTree(vertices[seen]).query(vertices[unseen], 1)[1][:, 0]]]
    return views_seen, colors
