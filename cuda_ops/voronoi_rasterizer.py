"""Finding the Voronoi cells that absorb each pixel's light, before any is shaded.

Each tile's list is cut into chunks of 32 cells, and each pixel notes its hits in a chunk as the bits of a mask. A CPU
takes a tile's chunks in turn, for 16 pixels at once. A GPU takes all chunks at once, and skips those that it learns
are hidden (CVTSplat, section 4.3.1).
"""

import math

import quadrants as qd
import torch
from torch import Tensor

from cuda_ops.binning import TileLists, bin_cells, store_tiles
from cuda_ops.blending import Hits
from cuda_ops.lane_compare import any_negative
from cuda_ops.pinhole import camera_center, pixel_ray, to_camera_axes
from cuda_ops.runtime import Floats, Floats2, Ints, Ints2, Longs, Static, Value, backend, kernel, packets, simd_kernel
from cuda_ops.voronoi import Voronoi
from cuda_ops.voronoi_rays import bisector, box_interval, cell_interval, clip, sphere_gap, transparency

SPHERE_MARGIN = 1.1  # Sampled radii miss the farthest corners.
MIN_OPACITY = MIN_TRANSMITTANCE = 4e-3  # One step of an 8-bit photo.


@kernel
def _project(
    sites: Floats2,
    radii: Floats,
    planes: Floats2,
    camera: Floats,
    width: qd.f32,
    height: qd.f32,
    sharpness: qd.f32,
    reciprocal: qd.i32,
    sphere_margin: qd.f32,
    band: qd.f32,
    table: Floats2,
    spans: Ints2,
    distances: Floats,
) -> None:
    for cell in range(sites.shape[0]):
        site = qd.Vector([sites[cell, axis] for axis in range(3)]) - camera_center(camera)
        normal, sdf = qd.Vector([planes[cell, axis] for axis in range(3)]), planes[cell, 3]
        radius, local = sphere_margin * radii[cell], to_camera_axes(camera, site)
        reach = radius * normal.norm()
        size, focal = qd.math.vec2(width, height), qd.math.vec2(camera[12], camera[13])
        center, across = qd.math.vec2(camera[14], camera[15]), qd.math.vec2(local[0], local[1])
        left, right = -center / focal, (size - center) / focal
        beyond = qd.max(
            (left * local[2] - across) / qd.sqrt(1 + left * left),
            (across - right * local[2]) / qd.sqrt(1 + right * right),
        )
        absorbs = sharpness * (sdf - reach) < band and (reciprocal != 0 or normal.dot(site) < reach)
        if absorbs and local[2] > -radius and beyond.max() < radius:
            low, high, squared = qd.math.vec2(0.0), size, local[2] * local[2] - radius * radius
            if local[2] > 1.01 * radius:
                spread = radius * qd.sqrt(across * across + squared)
                low = center + focal * (across * local[2] - spread) / squared
                high = center + focal * (across * local[2] + spread) / squared
            store_tiles(low, high, size, cell, spans)
            distances[cell] = site.norm()  # Not the depth: only this orders Voronoi cells along every ray.
            for axis in qd.static(range(3)):
                table[cell, axis], table[cell, 4 + axis] = site[axis], sharpness * normal[axis]
            table[cell, 3], table[cell, 7] = radius, sharpness * (sdf - normal.dot(site))


@qd.func
def _locate(tile: qd.i32, columns: qd.i32, slot: qd.i32, lanes: Static) -> Value:
    """The columns and rows of pixels from a `slot` of a tile on. Sixteen slots make a square."""
    row = tile // columns
    left = (tile - row * columns) * 8 + (slot >> 2 & 4) + (slot & 3)
    top = row * 8 + (slot >> 3 & 4) + (slot >> 2 & 3)
    across = qd.Vector([float(lane & 3) for lane in range(lanes)])
    return across + qd.f32(left), qd.Vector([float(lane >> 2) for lane in range(lanes)]) + qd.f32(top)


@qd.func
def _lowest_bit(bits: qd.i32) -> qd.i32:
    unsigned = qd.bit_cast(bits, qd.u32)
    return qd.i32(qd.math.popcnt((unsigned - qd.u32(1)) & ~unsigned))


@qd.func
def _only(bit: qd.i32) -> qd.i32:
    """The mask with one bit. The highest would overflow a signed shift."""
    return qd.bit_cast(qd.u32(1) << qd.u32(bit), qd.i32)


@simd_kernel
def _mask_in_turn(
    sites: Floats2,
    adjacent: Ints2,
    degrees: Ints,
    table: Floats2,
    camera: Floats,
    box: Floats2,
    columns: qd.i32,
    starts: Ints,
    cells: Ints,
    chunk_starts: Ints,
    width: qd.i32,
    height: qd.i32,
    reciprocal: qd.i32,
    min_opacity: qd.f32,
    min_transmittance: qd.f32,
    num_packets: qd.i32,
    lanes: Static,
    masks: Ints2,
    counts: Ints,
) -> None:
    qd.loop_config(block_dim=32)
    for packet in range(num_packets):
        tile, slot = packet * lanes >> 6, packet * lanes & 63
        if starts[tile] < starts[tile + 1]:
            x, y = _locate(tile, columns, slot, lanes)
            dx, dy, dz = pixel_ray(camera, x, y)
            first, last = box_interval(camera, box, dx, dy, dz)
            light = qd.select(qd.max(x - qd.f32(width), y - qd.f32(height)) < 0, x * 0 + 1, 0.0)
            count = x * 0
            for chunk in range(chunk_starts[tile], chunk_starts[tile + 1]):
                mask, start = qd.Vector([0] * lanes), starts[tile] + 32 * (chunk - chunk_starts[tile])
                for bit in range(qd.min(32, starts[tile + 1] - start)):
                    cell = cells[start + bit]
                    gap = sphere_gap(table[cell, 0], table[cell, 1], table[cell, 2], table[cell, 3], dx, dy, dz)
                    gap = qd.select(light > min_transmittance, gap, 1.0)
                    if any_negative(gap):
                        entry, leaving = cell_interval(sites, adjacent, degrees, table, cell, first, last, dx, dy, dz)
                        passed = transparency(table, cell, entry, leaving, dx, dy, dz, reciprocal)
                        passed = qd.select(gap < 0, passed, 1.0)
                        is_hit = passed < 1 - min_opacity
                        mask = qd.select(is_hit, mask | _only(bit), mask)
                        count, light = qd.select(is_hit, count + 1, count), qd.select(is_hit, light * passed, light)
                for lane in qd.static(range(lanes)):
                    masks[chunk, slot + lane] = mask[lane]
                if not any_negative(min_transmittance - light):
                    break
            for lane in range(lanes):
                if count[lane] > 0:
                    counts[qd.i32(y[lane]) * width + qd.i32(x[lane])] = qd.i32(count[lane])


@kernel
def _mask_at_once(
    sites: Floats2,
    adjacent: Ints2,
    degrees: Ints,
    table: Floats2,
    camera: Floats,
    box: Floats2,
    columns: qd.i32,
    starts: Ints,
    cells: Ints,
    chunk_starts: Ints,
    width: qd.i32,
    height: qd.i32,
    reciprocal: qd.i32,
    min_opacity: qd.f32,
    min_transmittance: qd.f32,
    chunk_tiles: Ints,
    order: Longs,
    flags: Ints2,
    lights: Floats2,
    masks: Ints2,
    counts: Ints,
) -> None:
    qd.loop_config(block_dim=64)
    for thread in range(order.shape[0] * 64):
        spheres = qd.simt.block.SharedArray((32, 4), qd.f32)
        faces = qd.simt.block.SharedArray((32, 4 * 20 + 1), qd.f32)  # An odd row spreads cells over the banks.
        chunk, slot = qd.i32(order[thread >> 6]), thread & 63
        tile = chunk_tiles[chunk]
        rank = chunk - chunk_starts[tile]
        start = starts[tile] + 32 * rank
        size = qd.min(32, starts[tile + 1] - start)
        x, y = _locate(tile, columns, slot, 1)

        # A flag holds the farthest finished chunk and, in 12 bits, 64 times the optical depth of all finished ones.
        flag, opaque = flags[tile, slot], qd.i32(-64 * qd.log(min_transmittance)) + 2
        is_hidden = (flag & 4095 >= opaque and flag >> 12 < rank) or x[0] >= width or y[0] >= height
        skipped = qd.simt.block.sync_all_nonzero(qd.i32(is_hidden))
        if skipped == 0 and slot >> 1 < size:
            row, cell = slot >> 1, cells[start + (slot >> 1)]
            for half in qd.static(range(2)):
                spheres[row, (slot & 1) * 2 + half] = table[cell, (slot & 1) * 2 + half]
            for pair in range((qd.min(degrees[cell], 20) + 1 - (slot & 1)) >> 1):
                face = 2 * pair + (slot & 1)
                a, b, c, d = bisector(sites, table, cell, adjacent[cell, face])
                faces[row, 4 * face], faces[row, 4 * face + 1] = a, b
                faces[row, 4 * face + 2], faces[row, 4 * face + 3] = c, d
        qd.simt.block.sync()

        if not is_hidden:
            dx, dy, dz = pixel_ray(camera, x, y)
            first, last = box_interval(camera, box, dx, dy, dz)
            candidates, mask, light = 0, 0, 1.0
            for bit in range(size):
                gap = sphere_gap(spheres[bit, 0], spheres[bit, 1], spheres[bit, 2], spheres[bit, 3], dx, dy, dz)
                candidates = candidates | qd.select(gap[0] < 0, _only(bit), 0)
            while candidates != 0 and light >= min_transmittance:  # Each thread is at a cell of its own.
                row = _lowest_bit(candidates)
                candidates, cell, entry, leaving = candidates ^ _only(row), cells[start + row], first, last
                for face in range(qd.min(degrees[cell], 20)):
                    slope = faces[row, 4 * face] * dx + faces[row, 4 * face + 1] * dy + faces[row, 4 * face + 2] * dz
                    entry, leaving = clip(entry, leaving, slope, faces[row, 4 * face + 3])
                if degrees[cell] > 20:
                    entry, leaving = cell_interval(sites, adjacent, degrees, table, cell, first, last, dx, dy, dz)
                passed = transparency(table, cell, entry, leaving, dx, dy, dz, reciprocal)[0]
                if passed < 1 - min_opacity:
                    mask, light = mask | _only(row), light * passed
            masks[chunk, slot], lights[chunk, slot] = mask, light
            depth = qd.i32(-64 * qd.log(qd.max(light, 1e-9)))
            while depth > 0:
                updated = qd.max(flag >> 12, rank) << 12 | qd.min((flag & 4095) + depth, 4095)
                seen = qd.atomic_cas(flags[tile, slot], flag, updated)
                depth, flag = qd.select(seen == flag, 0, depth), seen

    for pixel in range(flags.shape[0] * 64):
        tile, slot, count, light = pixel >> 6, pixel & 63, 0, 1.0
        x, y = _locate(tile, columns, slot, 1)
        if x[0] < width and y[0] < height:
            for chunk in range(chunk_starts[tile], chunk_starts[tile + 1]):
                count, light = count + qd.math.popcnt(masks[chunk, slot]), light * lights[chunk, slot]
                if light < min_transmittance:
                    break
            counts[qd.i32(y[0]) * width + qd.i32(x[0])] = count


@simd_kernel
def _list_hits(
    sites: Floats2,
    adjacent: Ints2,
    degrees: Ints,
    table: Floats2,
    camera: Floats,
    box: Floats2,
    columns: qd.i32,
    starts: Ints,
    cells: Ints,
    chunk_starts: Ints,
    width: qd.i32,
    height: qd.i32,
    num_packets: qd.i32,
    lanes: Static,
    masks: Ints2,
    hit_starts: Ints,
    hit_cells: Ints,
    entries: Floats,
    exits: Floats,
    is_met: Ints,
) -> None:
    qd.loop_config(block_dim=128 if lanes == 1 else 32)
    for packet in range(num_packets):
        tile, slot = packet * lanes >> 6, packet * lanes & 63
        if starts[tile] < starts[tile + 1]:
            x, y = _locate(tile, columns, slot, lanes)
            dx, dy, dz = pixel_ray(camera, x, y)
            first, last = box_interval(camera, box, dx, dy, dz)
            next_hit, end, missing, chunk = qd.Vector([0] * lanes), qd.Vector([0] * lanes), 0, chunk_starts[tile]
            for lane in qd.static(range(lanes)):
                if x[lane] < width and y[lane] < height:
                    pixel = qd.i32(y[lane]) * width + qd.i32(x[lane])
                    next_hit[lane], end[lane] = hit_starts[pixel], hit_starts[pixel + 1]
                    missing = missing + (end[lane] - next_hit[lane])
            while missing > 0:
                mask, bits = qd.Vector([masks[chunk, slot + lane] for lane in range(lanes)]), 0
                mask = qd.select(next_hit < end, mask, 0)
                for lane in qd.static(range(lanes)):
                    bits = bits | mask[lane]
                while bits != 0:
                    bit = _lowest_bit(bits)
                    bits, cell = bits ^ _only(bit), cells[starts[tile] + 32 * (chunk - chunk_starts[tile]) + bit]
                    entry, leaving = cell_interval(sites, adjacent, degrees, table, cell, first, last, dx, dy, dz)
                    is_met[cell] = 1
                    is_hit, members = mask >> bit & 1, 0
                    for lane in qd.static(range(lanes)):
                        members = members | is_hit[lane] << lane
                    missing = missing - qd.math.popcnt(members)
                    while members != 0:
                        member = _lowest_bit(members)
                        members, hit = members & members - 1, next_hit[member]
                        hit_cells[hit], entries[hit], exits[hit] = cell, entry[member], leaving[member]
                    next_hit = next_hit + is_hit
                chunk = chunk + 1


@torch.no_grad()
def rasterize_cells(
    voronoi: Voronoi,
    planes: Tensor,
    camera: Tensor,
    size: tuple[int, int],
    sharpness: float,
    reciprocal: bool,
) -> Hits:
    """List each ray's cells from `MIN_OPACITY` on, until less than `MIN_TRANSMITTANCE` of its light is left.

    On a GPU, a ray may go on to the end of that chunk.

    Args:
        planes: [N, 4] the SDF's gradient in each cell, and its value at the site.
        camera: From `pack_camera`.
        size: (width, height).
        sharpness, reciprocal: See `sdf_opacities`.
    """
    sites, (width, height) = voronoi.sites, size
    table, distances = sites.new_empty(len(sites), 8), sites.new_empty(len(sites))
    spans = voronoi.degrees.new_zeros(len(sites), 4)
    limits = (sharpness, reciprocal, SPHERE_MARGIN, -math.log(MIN_OPACITY))
    _project(sites, voronoi.radii, planes.contiguous(), camera, width, height, *limits, table, spans, distances)
    lists = bin_cells(spans, distances.view(torch.int32), size)  # Positive floats sort like their bits.
    chunk_starts = _running_total((lists.starts.diff() + 31) >> 5)

    num_tiles, lanes = len(lists.starts) - 1, packets(sites)[1]
    masks = spans.new_empty(len(lists.cells) // 32 + num_tiles, 64)  # An upper bound spares a wait for the device.
    counts = spans.new_zeros(width * height)
    cells = (sites, voronoi.adjacent, voronoi.degrees, table)
    scene = (*cells, camera, voronoi.box, lists.columns, lists.starts, lists.cells, chunk_starts, width, height)
    absorption = (reciprocal, MIN_OPACITY, MIN_TRANSMITTANCE)
    if backend(sites.device) == "cpu":
        _mask_in_turn(*scene, *absorption, num_tiles * 64 // lanes, lanes, masks, counts)
    else:
        scratch = spans.new_zeros(num_tiles, 64), sites.new_empty(masks.shape)
        _mask_at_once(*scene, *absorption, *_near_chunks_first(lists, chunk_starts), *scratch, masks, counts)

    starts = _running_total(counts)
    num_hits = int(starts[-1])
    found = spans.new_empty(num_hits), sites.new_empty(num_hits), sites.new_empty(num_hits)
    is_met = torch.zeros_like(voronoi.degrees)
    _list_hits(*scene, num_tiles * 64 // lanes, lanes, masks, starts, *found, is_met)
    return Hits.among(is_met, size, starts, *found)


def _running_total(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))


def _near_chunks_first(lists: TileLists, chunk_starts: Tensor) -> tuple[Tensor, Tensor]:
    """The tile of each chunk, and the order that starts every tile's first chunk before any second one."""
    tiles = torch.repeat_interleave(chunk_starts.diff())
    ranks = torch.arange(len(tiles), dtype=torch.int32, device=tiles.device) - chunk_starts.index_select(0, tiles)
    return tiles, ranks.argsort(stable=True)
