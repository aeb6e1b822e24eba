"""Adding many items' shares to the rows of a table.

A GPU takes one item a thread, and adds atomically. On a CPU that is several times slower than giving each thread
every n-th block of items, and a copy of the table of its own.
"""

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.runtime import Array, Static, backend

_MAX_COPIES = 16


def plan_scatter(num_items: int, table: Tensor) -> tuple[Tensor, int, int, bool]:
    """Flat zeroed [copies, size] tables to add to and then sum; the threads; their turns; whether each has a copy."""
    if backend(table.device) != "cpu":
        return table.new_zeros(1, table.numel()), num_items, 1, False
    copies = min(torch.get_num_threads(), _MAX_COPIES)
    return table.new_zeros(copies, table.numel()), copies, -(-num_items // (256 * copies)) * 256, True


def sum_copies(copies: Tensor, table: Tensor) -> Tensor:
    return sum(copies[1:], copies[0]).view_as(table)


@qd.func
def item_of(thread: qd.i32, turn: qd.i32, threads: qd.i32, has_copy: Static) -> qd.i32:
    """May lie beyond the last item."""
    return (((turn >> 8) * threads + thread) << 8 | turn & 255) if qd.static(has_copy) else thread


@qd.func
def add_to(copies: Array, thread: qd.i32, index: qd.i32, share: qd.f32, has_copy: Static) -> None:
    if qd.static(has_copy):
        copies[thread, index] = copies[thread, index] + share
    else:
        qd.atomic_add(copies[0, index], share)
