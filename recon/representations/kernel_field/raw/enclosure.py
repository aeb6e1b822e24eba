"""Orienting points so that they enclose a solid, after WNNC (Lin, Shi and Liu, SIGGRAPH Asia 2024).

The winding number of a closed surface is 1/2 on it, and falls along its normals. Steps towards each of these take
turns, from dipoles of zero. Neither asks neighbours to agree, so the two sides of a thin wall come out opposed.

Unlike there, a sheet has a single unknown. So a few thousand discs describe a cloud of any size, and a wall may be
much thinner than they are wide.
"""

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import normalize

from cuda_ops.hilbert import hilbert_codes
from cuda_ops.winding import DiscTree
from recon.representations.kernel_field.raw.neighborhoods import Neighborhoods, gather
from recon.representations.kernel_field.raw.sheets import Sheets

_NUM_STEPS = 16
_SHEET_CELLS, _OTHER_CELLS = 4000, 12_000  # The most, in each of which points are merged into discs.
_LARGE_SHEET = 0.01  # As a share of all area.


def enclosing_normals(points: Tensor, around: Neighborhoods, sheets: Sheets) -> Tensor:
    """[N, 3] outward unit normals of [N, 3] points in the working frame and in Hilbert order."""
    discs = _discs_of(points, sheets.labels, around.noise)
    areas = _sums(around.areas, discs)

    def means(values: Tensor) -> Tensor:
        return torch.stack([_sums(around.areas * column, discs) / areas for column in values.T], dim=1)

    centers, normals = means(points), normalize(means(sheets.normals))
    labels = sheets.labels.new_empty(len(areas)).scatter_(0, discs, sheets.labels)
    labels = labels.unique(return_inverse=True)[1] + (labels.min() > 0)
    sheet_areas, in_sheet = gather(_sums(areas, labels), labels), labels[:, None] > 0
    # The other side of a thin wall would pull a large sheet round, and it needs no help from its neighbours.
    is_large = in_sheet & (sheet_areas[:, None] > _LARGE_SHEET * areas.sum())
    tree = DiscTree(centers, areas, (areas.sqrt() / 2).clamp_min(2 * around.noise))

    def constrained(vectors: Tensor) -> Tensor:
        lengths = gather(_sums(areas * vecdot(vectors, normals), labels), labels) / sheet_areas
        return torch.where(in_sheet, lengths[:, None] * normals, vectors)

    def winding(vectors: Tensor) -> Tensor:
        return tree.winding(areas[:, None] * vectors)(centers)

    vectors = torch.zeros_like(centers)
    for _ in range(_NUM_STEPS):
        shortfall = areas * (0.5 - winding(vectors))
        step = constrained(tree.repulsion(shortfall)(centers))
        gain = winding(step)
        vectors = vectors + step * (shortfall * gain).sum() / (areas * gain * gain).sum().clamp_min(1e-30)
        descent = normalize(tree.descent(areas[:, None] * vectors)(centers))
        vectors = torch.where(is_large, vectors, constrained(descent * vectors.norm(dim=1, keepdim=True)))

    result, loose = sheets.facing(gather(vectors, discs)), (sheets.labels == 0).nonzero()[:, 0]
    descent = tree.descent(areas[:, None] * vectors)(gather(points, loose))
    # Exactly within a plane of points nothing prefers a side.
    return result.index_copy_(0, loose, normalize(descent + 1e-3 * gather(result, loose)))


def _sums(values: Tensor, groups: Tensor) -> Tensor:
    return groups.bincount(values).float()


def _discs_of(points: Tensor, labels: Tensor, noise: float) -> Tensor:
    """[N] the disc of each point, numbered in Hilbert order. It is that of one cell and at most one sheet."""
    cells = hilbert_codes(points, points.new_full((3,), -0.5371), points.new_tensor(1.1), 13)
    finest = 3 * round(float(points.new_tensor(max(1.5 * noise * 2**13 / 1.1, 1)).log2()))
    for part, most in ((labels > 0, _SHEET_CELLS), (labels == 0, _OTHER_CELLS)):
        codes = cells[part]
        # Dropping a bit joins the neighbours whose codes differ in no higher one.
        joined = torch.frexp((codes[1:] ^ codes[:-1]).double())[1].bincount(minlength=1).cumsum(0)
        bits = max(int((len(codes) - joined > most).sum()), finest)
        cells[part] = codes >> bits << bits
    return (cells * (len(points) + 1) + labels).unique(return_inverse=True)[1]
