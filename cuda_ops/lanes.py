"""Maths on the lanes of a vector, written so that it stays in SIMD registers."""

import quadrants as qd

from cuda_ops.runtime import Array, Static, Value


@qd.func
def load_packet(table: Array, first: qd.i32, column: qd.i32, lanes: Static) -> Value:
    """One column of the rows from `first` on. Lanes beyond the table repeat its last row."""
    return qd.Vector([table[qd.min(first + lane, table.shape[0] - 1), column] for lane in range(lanes)])


@qd.func
def lowest(values: Value) -> qd.f32:
    """The smallest lane of a vector whose width is a power of two."""
    folded = values
    for step in qd.static(range(values.n.bit_length() - 1)):
        folded = qd.min(folded, qd.Vector([folded[lane ^ (1 << step)] for lane in range(values.n)]))
    return folded[0]


@qd.func
def total(values: Value) -> qd.f32:
    """The sum of the lanes of a vector whose width is a power of two."""
    folded = values
    for step in qd.static(range(values.n.bit_length() - 1)):
        folded = folded + qd.Vector([folded[lane ^ (1 << step)] for lane in range(values.n)])
    return folded[0]


@qd.func
def as_integers(values: Value) -> Value:
    """Whole floats below 2^23. Adding 2^23 leaves them in the low bits, where a cast would go lane by lane."""
    shifted = values + 8388608.0
    return qd.Vector([qd.bit_cast(shifted[lane], qd.i32) for lane in range(values.n)]) & 0x7FFFFF


@qd.func
def decay(t: Value) -> Value:
    """exp(-t) for t >= 0, to float32 rounding, levelling off at exp(-60). `qd.exp` would leave the registers."""
    power = qd.min(t, 60.0) * -1.4426950408889634
    whole = qd.floor(power + 0.5)
    r = (power - whole) * 0.6931471805599453
    series = 1 + r * (1 + r * (0.5 + r * (0.16666505 + r * (0.04166646 + r * (0.00836915 + r * 0.00139336)))))
    # Adding 2^23 leaves a whole number in the low bits, from where a shift makes it a float's exponent.
    shifted = whole + (8388608.0 + 127.0)
    exponent = (qd.Vector([qd.bit_cast(shifted[lane], qd.i32) for lane in range(t.n)]) & 255) << 23
    return series * qd.Vector([qd.bit_cast(exponent[lane], qd.f32) for lane in range(t.n)])
