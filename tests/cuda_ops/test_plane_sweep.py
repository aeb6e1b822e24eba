import numpy as np
import torch
from torch.nn.functional import avg_pool2d, grid_sample

from cuda_ops.plane_sweep import sweep_planes
from cuda_ops.view_pair import view_pair
from recon.data.photos.generated import orbit_cameras


def twin(own, other, gray, neighbor_gray, z_depths, epsilon):
    pixels = other.project(own.center + z_depths.numpy()[:, None, None, None] * own.ray_directions())[0]
    grid = torch.from_numpy(2 * (pixels - 0.5) / np.subtract(other.size, 1) - 1)
    warped = grid_sample(neighbor_gray.expand(len(grid), 1, -1, -1), grid, align_corners=True)[:, 0]
    x, y = gray.expand_as(warped), warped * (grid.abs() <= 1).all(-1)
    x, y, xx, yy, xy = (avg_pool2d(image, 5, 1) for image in (x, y, x * x, y * y, x * y))
    scores = (xy - x * y) / ((xx - x * x + epsilon) * (yy - y * y + epsilon)).sqrt()
    return torch.nn.functional.pad(scores, (2, 2, 2, 2))


def test_matches_its_twin(device):
    own, other = orbit_cameras(np.zeros(3), 0.5, 30, (27, 14))[:6:5]
    images, z_depths = torch.rand(2, 14, 27), torch.linspace(1, 2, 5)
    pair = view_pair(own.intrinsics, other.intrinsics, own.motion_to(other), device)
    scores = sweep_planes(pair, *images.to(device), z_depths.to(device), 1e-3)
    expected = twin(own, other, *images.double(), z_depths.double(), 1e-3)
    assert expected.abs().max() > 0.3
    torch.testing.assert_close(scores.cpu().double(), expected, atol=1e-3, rtol=0)
