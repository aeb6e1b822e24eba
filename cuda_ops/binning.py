"""Sorting cells, front to back, into the tiles of an image that they may cover."""

from dataclasses import dataclass

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.runtime import Array, Ints, Ints2, Longs, kernel

TILE_SIDE = 8  # Kernels spell it out, as they cannot capture it.


@dataclass(frozen=True, eq=False)
class TileLists:
    """The cells of each tile. Tiles are counted row by row.

    Attributes:
        columns: Tiles in a row.
        starts: [tiles + 1] int32, each tile's first entry.
        cells: [E] int32.
    """

    columns: int
    starts: Tensor
    cells: Tensor


@qd.func
def store_tiles(low: qd.math.vec2, high: qd.math.vec2, size: qd.math.vec2, cell: qd.i32, spans: Array) -> None:
    """Note in `spans` the tiles that have a pixel centre between two (x, y) corners, in an image of `size`."""
    first, last = qd.ceil(qd.max(low, 0.0) - 0.5), qd.floor(qd.min(high, size) - 0.5)
    if first[0] <= last[0] and first[1] <= last[1]:
        for axis in qd.static(range(2)):
            spans[cell, axis] = qd.i32(first[axis]) >> 3
            spans[cell, 2 + axis] = (qd.i32(last[axis]) >> 3) + 1 - spans[cell, axis]


@kernel
def _list_entries(spans: Ints2, order: Longs, ends: Longs, columns: qd.i32, tiles: Ints, cells: Ints) -> None:
    for rank in range(order.shape[0]):
        cell = qd.i32(order[rank])
        entry = qd.i32(ends[rank]) - spans[cell, 2] * spans[cell, 3]
        for row in range(spans[cell, 1], spans[cell, 1] + spans[cell, 3]):
            for column in range(spans[cell, 0], spans[cell, 0] + spans[cell, 2]):
                tiles[entry], cells[entry] = row * columns + column, cell
                entry = entry + 1


def bin_cells(spans: Tensor, keys: Tensor, size: tuple[int, int]) -> TileLists:
    """List each tile's cells in the order of their keys.

    Args:
        spans: [N, 4] int32, each cell's first column and row of tiles, and its number of each. Zeros leave it out.
        keys: [N] int32 or int64.
        size: (width, height) of the image, in pixels.

    >>> lists = bin_cells(torch.tensor([[0, 0, 2, 1], [1, 0, 1, 1]]).int(), torch.tensor([7, 3]), (16, 8))
    >>> lists.starts.tolist(), lists.cells.tolist()
    ([0, 1, 3], [0, 1, 0])
    """
    columns, rows = (-(-length // TILE_SIDE) for length in size)
    counts = spans[:, 2] * spans[:, 3]
    order = counts.nonzero()[:, 0]
    order = order.index_select(0, keys.index_select(0, order).argsort(stable=True))
    ends = counts.index_select(0, order).cumsum(0)
    num_entries = int(ends[-1]) if len(ends) else 0
    if num_entries >= 2**31:
        raise ValueError(f"{num_entries} pairs of a cell and a tile overflow 32-bit indices; render fewer pixels")
    tiles, cells = spans.new_empty(num_entries), spans.new_empty(num_entries)
    _list_entries(spans, order, ends, columns, tiles, cells)
    tiles, by_tile = tiles.sort(stable=True)
    every_tile = torch.arange(columns * rows + 1, dtype=torch.int32, device=spans.device)
    return TileLists(columns, torch.searchsorted(tiles, every_tile, out_int32=True), cells.index_select(0, by_tile))
