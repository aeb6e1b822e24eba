"""Plain-torch twins of the smoothing ops, for [N, K] int64 neighbours."""

import torch


def _kernel(at, sites, volumes, neighbors, width):
    reach = (sites[neighbors] - sites[:, None]).norm(dim=-1).amax(1, keepdim=True)
    weights = (
        volumes[neighbors] * (-(sites[neighbors] - at[:, None]).square().sum(-1) / (2 * (width * reach) ** 2)).exp()
    )
    return weights / weights.sum(1, keepdim=True)


def paper_planes(raw, sites, volumes, neighbors, width):
    """The gradient is taken by autograd, in the position of the kernel's centre."""
    smoothed = (_kernel(sites, sites, volumes, neighbors, width) * raw[neighbors]).sum(1)
    at = sites.clone().requires_grad_()
    again = (_kernel(at, sites, volumes, neighbors, width) * smoothed[neighbors]).sum()
    return torch.cat([torch.autograd.grad(again, at, create_graph=True)[0], smoothed[:, None]], 1)


def least_squares_planes(raw, sites, volumes, neighbors, width):
    roots = _kernel(sites, sites, volumes, neighbors, width).sqrt()
    design = torch.nn.functional.pad(sites[neighbors] - sites[:, None], (0, 1), value=1.0)
    fit = torch.linalg.pinv(roots[..., None] * design) * roots[:, None]
    smoothed = (fit[:, 3] * raw[neighbors]).sum(1)
    return torch.cat([(fit[:, :3] * smoothed[neighbors][:, None]).sum(-1), smoothed[:, None]], 1)


def roughness(neighbors, weights, values):
    return (values - (weights[..., None] * values[neighbors]).sum(1).detach()).square().sum()
