"""Whether a surface is open, and where it then ends. All is in grid coordinates."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from cuda_ops.components import connected_components
from cuda_ops.neighbors import NeighborTree

# Gaps, in local spacings. Between random samples they seldom pass the first, and never the second.
_RIM, _VOID = 1.3, 4.0
_MOST_GUESSED = 0.03  # The share of a closed surface that may lie in voids.
_WIDEST_SPACING = 12  # Times the usual one.
_NUM_NEIGHBORS = 16


class Boundary:
    """Follows the tracing of one surface.

    Attributes:
        is_open: None until the surface has shown it.
    """

    def __init__(
        self, points: Tensor, normals: Tensor, spacing: float, shape: tuple[int, int, int], is_open: bool | None
    ) -> None:
        """Takes [N, 3] oriented points in Hilbert order, their usual spacing (at least 1), and the grid's cells."""
        self.is_open = is_open
        self._all, self._spacing = _Samples(points, normals, _WIDEST_SPACING * spacing), spacing
        self._shape = points.new_tensor(shape)
        self._steps_to_void, self._num_cells, self._num_guessed = _VOID * spacing, 0, 0

    def admits(self, cells: Tensor) -> Tensor:
        """[C] into which of the [C, 3] cells to trace next. An open surface is not followed into the void."""
        self._steps_to_void -= 1
        self._num_cells += len(cells)
        if self.is_open is False or self._steps_to_void > 0:
            return cells.new_ones(len(cells), dtype=torch.bool)
        in_void = self._gaps(cells + 0.5) > _VOID + 1
        self._num_guessed += int(in_void.sum())
        if self._num_guessed > 4 * _MOST_GUESSED * self._num_cells:  # With room, as cells may come twice.
            self.is_open = True
        return ~in_void if self.is_open else torch.ones_like(in_void)

    def beyond(self, vertices: Tensor, faces: Tensor) -> Tensor:
        """[V] the vertices of the traced mesh that lie past the end of the data. A closed surface has none."""
        at_side = ((vertices < 0.01) | (vertices > self._shape - 0.01)).any(1)
        if self.is_open is None:
            guessed = (self._gaps(vertices[:: len(vertices) // 2000 + 1]) > _VOID).float().mean()
            self.is_open = bool(at_side.any() or guessed > _MOST_GUESSED)
        if not self.is_open:
            return torch.zeros_like(at_side)
        # Cutting at one distance would either leave a wide skirt or punch holes between samples. So a stretch
        # beyond the rim goes only if it reaches the void. Height counts more, so that a small piece gets no back.
        gaps = torch.cat([self._gaps(batch, height_weight=2.5) for batch in vertices.split(2**18)])
        edges = torch.stack([faces, faces.roll(1, 1)], dim=2).view(-1, 2)
        stretches = connected_components(edges[(gaps > _RIM)[edges].all(1)], len(vertices))
        is_cut = torch.zeros_like(at_side).index_fill_(0, stretches[at_side | (gaps > _VOID)].long(), True)
        return is_cut[stretches] & (gaps > _RIM)

    def _gaps(self, places: Tensor, height_weight: float = 1.0) -> Tensor:
        """[Q] distances to the data, in local spacings."""
        gaps = self._all.gaps(places, height_weight)
        # Where dense points end and sparse ones go on, the nearest is a dense one, but the gap is the sparse ones'.
        if (gaps > _VOID).any() and self._sparse:
            rows = (gaps > _RIM).nonzero()[:, 0]
            gaps[rows] = gaps[rows].minimum(self._sparse.gaps(places[rows], height_weight))
        return gaps

    @cached_property
    def _sparse(self) -> "_Samples | None":
        return self._all.lonelier_than(3 * self._spacing)


class _Samples:
    """Points in Hilbert order, each of which stands for the surface around it, up to some spacing."""

    def __init__(self, points: Tensor, normals: Tensor, widest_spacing: float) -> None:
        self._points, self._normals, self._widest_spacing = points, normals, widest_spacing
        self._tree = NeighborTree(points, coherent=True)

    def gaps(self, places: Tensor, height_weight: float) -> Tensor:
        """[Q] the distance to the nearest point, in that point's spacings, or in cells if those are larger."""
        distances, nearest = (column[:, 0] for column in self._tree.query(places, 1))
        rows, inverse = nearest.unique(return_inverse=True)
        k = min(_NUM_NEIGHBORS, len(self._points))
        radii = self._tree.query(self._points[rows], k, coherent=True)[0]
        # The farther neighbours of a small, lone group of points lie in other groups.
        spacings = torch.minimum(radii[:, -1] * math.sqrt(math.pi / k), 2 * radii[:, k // 4])
        heights = torch.linalg.vecdot(places - self._points[nearest], self._normals[nearest])
        squared = distances.square() + (height_weight**2 - 1) * heights.square()
        return squared.sqrt() / spacings.clamp(1, self._widest_spacing)[inverse]

    def lonelier_than(self, distance: float) -> "_Samples | None":
        """Those whose fourth neighbour is farther away, and which have about as near a one of their own kind."""
        radii = self._radii(self._tree, self._points)
        rows = (radii > distance).nonzero()[:, 0]
        if len(rows) > _NUM_NEIGHBORS:
            lonely = self._points[rows]
            rows = rows[self._radii(NeighborTree(lonely, coherent=True), lonely) < 1.1 * radii[rows]]
        return (
            _Samples(self._points[rows], self._normals[rows], self._widest_spacing)
            if len(rows) > _NUM_NEIGHBORS
            else None
        )

    @staticmethod
    def _radii(tree: NeighborTree, points: Tensor) -> Tensor:
        k = min(5, len(points))
        return torch.cat([tree.query(batch, k, coherent=True)[0][:, -1] for batch in points.split(2**18)])


def sealed(field: Callable[[Tensor], Tensor], shape: Tensor) -> Callable[[Tensor], Tensor]:
    """The field with one sign on all sides of a grid of [3] cells, so that its surface closes within the grid."""
    corners = torch.cartesian_prod(*torch.stack([0 * shape, shape], dim=1))
    sign = -1 if (field(corners) < 0).sum() > 4 else 1  # Around a room it is solid.

    def sample(nodes: Tensor) -> Tensor:
        values = field(nodes)
        return torch.where(((nodes == 0) | (nodes == shape)).any(1), sign * values.abs().clamp_min(1e-20), values)

    return sample
