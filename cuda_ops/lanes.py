"""Maths on the lanes of a vector, written so that it stays in SIMD registers."""

import quadrants as qd

from cuda_ops.runtime import Value


@qd.func
def lowest(values: Value) -> qd.f32:
    """The smallest lane of a vector whose width is a power of two."""
    folded = values
    for step in qd.static(range(values.n.bit_length() - 1)):
        folded = qd.min(folded, qd.Vector([folded[lane ^ (1 << step)] for lane in range(values.n)]))
    return folded[0]
