"""The sites that training starts from."""

import torch
from torch import Tensor

from cuda_ops.hilbert import hilbert_order
from cuda_ops.voronoi import tessellate

_LLOYD_STEPS = 10


def seed_sites(grid: Tensor, box: Tensor, num_sites: int, grading: float) -> tuple[Tensor, Tensor]:
    """Spread sites through a box, and relax them by Lloyd's method.

    Args:
        grid: [X, Y, Z] signed distances at the centres of cells that fill the [2, 3] box.
        grading: How much the spacing grows per unit of distance from the surface. 0 is uniform.

    Returns:
        [N, 3] sites, and their [N] signed distances.
    """
    lower, upper = box
    cell = (upper - lower) / box.new_tensor(grid.shape)
    distances = grid.abs().flatten()
    # The spacing at the surface that gives the right number of sites. Their number falls as it grows.
    spacings = torch.logspace(-3.5, 0, 64, device=box.device)
    sample = distances[:: len(distances) // 20_000 + 1]
    counts = (spacings[:, None] + grading * sample).pow(-3).mean(dim=1) * (upper - lower).prod()
    density = (spacings[(counts - num_sites).abs().argmin()] + grading * distances).pow(-3)
    chosen = torch.stack(torch.unravel_index(density.multinomial(num_sites, replacement=True), grid.shape), dim=1)
    sites = lower + cell * (chosen + torch.rand(num_sites, 3, device=box.device))
    sites, radii = sites[hilbert_order(sites)].clamp(lower, upper), None
    for _ in range(_LLOYD_STEPS):
        voronoi = tessellate(sites, lower, upper, search_radii=radii, complete=False)
        sites, radii = voronoi.centroids.clamp(lower, upper), voronoi.search_radii
    coordinates = (2 * (sites - lower) / (upper - lower) - 1).flip(1)[None, None, None]
    sdf = torch.nn.functional.grid_sample(grid[None, None], coordinates, padding_mode="border", align_corners=False)
    return sites, sdf.flatten()
