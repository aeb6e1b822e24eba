"""Keeping an optimiser in step with a model whose parameters are replaced as it grows."""

import torch
from torch import Tensor


def follow_parameters(optimizer: torch.optim.Optimizer, model: torch.nn.Module, rows: Tensor | None) -> None:
    """Swap in the model's new parameters, in groups that were made from `named_parameters()`.

    Args:
        rows: [N] for each row of a new parameter, the old row whose moments it takes. None starts them afresh.
    """
    for group in optimizer.param_groups:
        for index, name in enumerate(group["param_names"]):
            old, new = group["params"][index], model.get_parameter(name)
            if new is not old:
                group["params"][index], state = new, optimizer.state.pop(old, {})
                if rows is not None:
                    optimizer.state[new] = {
                        key: value.index_select(0, rows) if value.ndim else value for key, value in state.items()
                    }
