import torch


def nearest(points, queries, k):
    distances = torch.cdist(queries.double(), points.double(), compute_mode="donot_use_mm_for_euclid_dist")
    return distances.topk(k, largest=False)
