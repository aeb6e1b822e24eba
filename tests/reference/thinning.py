import torch


def thin(points, turns, radius):
    alive = torch.ones(len(points), dtype=torch.bool)
    for point in turns.argsort().tolist():
        if alive[point]:
            alive[(points - points[point]).square().sum(1) <= radius**2] = False
            alive[point] = True
    return alive
