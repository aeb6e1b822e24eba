"""Comparisons of lanes for tight loops. On a CPU, `qd.min` and `qd.max` take two more instructions to handle NaN."""

import quadrants as qd

from cuda_ops.runtime import Value


@qd.func
def smaller(a: Value, b: Value) -> Value:
    return qd.select(a < b, a, b)


@qd.func
def larger(a: Value, b: Value) -> Value:
    return qd.select(a > b, a, b)


@qd.func
def any_negative(values: Value) -> qd.i32:
    """Whether a vector whose width is a power of two has a negative lane."""
    folded = values
    for step in qd.static(range(values.n.bit_length() - 1)):
        folded = smaller(folded, qd.Vector([folded[lane ^ (1 << step)] for lane in range(values.n)]))
    return folded[0] < 0
