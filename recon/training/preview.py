"""Small views of a mesh: a picture, and a copy light enough for a browser."""

import itertools
import math

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from recon.geometry import Mesh, Similarity
from recon.geometry.stance import Stance
from recon.training.painter import Painter


def simplified(mesh: Mesh, max_vertices: int) -> Mesh:
    """The mesh, with the vertices in each cell of a grid merged if there are over `max_vertices` < 2^21."""
    if len(mesh.vertices) <= max_vertices:
        return mesh
    vertices = Similarity.around(mesh.vertices)(mesh.vertices)
    sample = mesh.faces[:: len(mesh.faces) // 10_000 + 1]
    area = np.linalg.norm(Mesh(vertices, sample).area_vectors(), axis=1).mean() * len(mesh.faces)
    side = max(math.sqrt(1.5 * area / max_vertices), 2**-19)
    for step in itertools.count():
        cells = ((vertices + 0.5) / (1.2**step * side)).astype(np.int64)
        keys = torch.from_numpy(cells[:, 0] << 40 | cells[:, 1] << 20 | cells[:, 2])
        _, rows, counts = (result.numpy() for result in keys.unique(return_inverse=True, return_counts=True))
        if len(counts) <= max_vertices:
            break

    def means(values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(rows, column) / counts for column in values.T], axis=1)

    colors = None if mesh.colors is None else means(mesh.colors).round().astype(np.uint8)
    deviations = None if mesh.deviations is None else means(mesh.deviations[:, None])[:, 0].astype(np.float32)
    return Mesh(means(mesh.vertices), _distinct(rows[mesh.faces]), colors, deviations=deviations)


def _distinct(faces: np.ndarray) -> np.ndarray:
    """The [F, 3] int64 faces that have three corners, once each and sorted."""
    a, b, c = faces.T
    a, b, c = faces[(a != b) & (b != c) & (c != a)].T
    keys = np.sort(np.minimum.reduce([i << 42 | j << 21 | k for i, j, k in ((a, b, c), (b, c, a), (c, a, b))]))
    return keys[np.diff(keys, prepend=-1) > 0, None] >> [42, 21, 0] & 2**21 - 1


def picture(mesh: Mesh, stance: Stance, device: torch.device, size: int = 400) -> np.ndarray:
    """[size, 3 * size, 3] uint8: a mesh from the front, from behind and from below. Back faces are blue."""
    painter, angles = Painter(mesh, device), [(12, stance.elevation), (130, stance.elevation + 5), (250, -45)]
    return np.hstack([painter.picture(*stance.cameras(mesh.vertices, [pair], (size, size))) for pair in angles])


def with_color_bar(image: np.ndarray, palette: np.ndarray, low: str, high: str) -> np.ndarray:
    """An [H, W, 3] uint8 image above a bar of [256, 3] colours, whose ends are labelled."""
    height, width = image.shape[:2]
    sheet, left = Image.new("RGB", (width, height + 44), "white"), (width - len(palette)) // 2
    sheet.paste(Image.fromarray(image))
    sheet.paste(Image.fromarray(np.tile(palette, (14, 1, 1))), (left, height + 12))
    for text, x, anchor in ((low, left - 10, "rm"), (high, left + len(palette) + 10, "lm")):
        ImageDraw.Draw(sheet).text((x, height + 19), text, "black", ImageFont.load_default(16), anchor)
    return np.array(sheet)
