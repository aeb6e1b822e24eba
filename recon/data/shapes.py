"""A generated shape with exact geometry. `python -m recon.data.shapes FILE` writes it."""

import sys

import numpy as np

from recon.geometry import Mesh


def ribbed_knot(length_steps: int = 1440, round_steps: int = 96) -> Mesh:
    """A closed, coloured tube with twisted ribs along a trefoil knot, about 1 across."""
    along = np.linspace(0, 2 * np.pi, length_steps, endpoint=False)[:, None]
    around = np.linspace(0, 2 * np.pi, round_steps, endpoint=False)[:, None]
    x, y = np.sin(along) + 2 * np.sin(2 * along), 2 * np.cos(2 * along) - np.cos(along)
    spine = np.hstack([x, y, -1.1 * np.sin(3 * along)]) / 6.5
    tangent = np.roll(spine, -1, axis=0) - np.roll(spine, 1, axis=0)
    side = np.cross(tangent, [0, 0, 1])
    side, up = (axis / np.linalg.norm(axis, axis=1, keepdims=True) for axis in (side, np.cross(tangent, side)))
    radius = 0.075 + 0.008 * np.cos(5 * around + 27 * along[:, None])
    vertices = spine[:, None] + radius * (np.cos(around) * side[:, None] + np.sin(around) * up[:, None])

    here = np.arange(length_steps * round_steps).reshape(length_steps, round_steps)
    beside, ahead, across = np.roll(here, -1, 1), np.roll(here, -1, 0), np.roll(here, (-1, -1), (0, 1))
    faces = np.stack([here, beside, across, here, across, ahead], axis=-1)
    colors = 175 + 70 * np.cos(along + np.array([0, 2.1, 4.2]))
    return Mesh(vertices.reshape(-1, 3), faces.reshape(-1, 3), colors.repeat(round_steps, axis=0).astype(np.uint8))


if __name__ == "__main__":
    ribbed_knot().save(sys.argv[1])
