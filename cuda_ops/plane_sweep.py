"""How well two photos agree at each of many depths, on patches that face the first camera."""

import quadrants as qd
from torch import Tensor

from cuda_ops.pixels import flat, load, locate, pixel_packets, ramp, store
from cuda_ops.runtime import Floats, Static, simd_kernel
from cuda_ops.view_pair import warp


@simd_kernel
def _warp_planes(
    pair: Floats,
    other: Floats,
    other_width: qd.i32,
    other_height: qd.i32,
    inverse_depths: Floats,
    width: qd.i32,
    height: qd.i32,
    count: qd.i32,
    lanes: Static,
    warped: Floats,
) -> None:
    for plane, packet in qd.ndrange(inverse_depths.shape[0], count):
        column, row = locate(packet, width, 0, lanes)
        x = ramp(column, lanes)
        value, _, seen = warp(pair, other, other_width, other_height, x, x * 0 + row, x * 0 + inverse_depths[plane])
        store(warped, (plane * height + row) * width + column, value * seen)


@simd_kernel
def _correlate(
    gray: Floats,
    warped: Floats,
    num_planes: qd.i32,
    epsilon: qd.f32,
    width: qd.i32,
    height: qd.i32,
    count: qd.i32,
    lanes: Static,
    scores: Floats,
) -> None:
    for plane, packet in qd.ndrange(num_planes, count):
        column, row = locate(packet, width, 2, lanes)
        first, offset = row * width + column, plane * height * width
        x, y, xx, yy, xy = [qd.Vector([0.0] * lanes) for _ in range(5)]
        for down in range(-2, 3):
            for across in qd.static(range(-2, 3)):
                at = first + down * width + across
                own, theirs = load(gray, at, lanes), load(warped, offset + at, lanes)
                x, y, xx, yy, xy = x + own, y + theirs, xx + own * own, yy + theirs * theirs, xy + own * theirs
        spreads = (25 * xx - x * x + 625 * epsilon) * (25 * yy - y * y + 625 * epsilon)
        store(scores, offset + first, (25 * xy - x * y) / qd.sqrt(spreads))


def sweep_planes(pair: Tensor, gray: Tensor, neighbor_gray: Tensor, z_depths: Tensor, epsilon: float) -> Tensor:
    """[D, H, W] the ZNCC of 5 x 5 patches at [D] depths, and 0 within two pixels of the border. Not differentiable.

    Args:
        pair: From `view_pair`.
        gray, neighbor_gray: [H, W] and [H', W'] in 0..1. Beyond its image, the neighbour is black.
        epsilon: Added to each patch's variance, so that flat patches score little.
    """
    warped, scores = gray.new_zeros(2, len(z_depths), *gray.shape)
    if min(neighbor_gray.shape) >= 2:
        other = (flat(neighbor_gray), *neighbor_gray.shape[::-1])
        _warp_planes(pair, *other, 1 / z_depths, *pixel_packets(gray), flat(warped))
        _correlate(flat(gray), flat(warped), len(z_depths), epsilon, *pixel_packets(gray, 2), flat(scores))
    return scores
