import torch


def assert_same_with_gradients(op, twin, inputs, device, tolerance=1e-3):
    """Compare values, and the gradients of one random upstream gradient, relative to the largest of each."""
    ours = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
    theirs = [tensor.detach().double().requires_grad_() for tensor in inputs]
    value, expected = op(*ours), twin(*theirs)
    upstream = torch.randn_like(expected)
    gradients = torch.autograd.grad(value, ours, upstream.to(value))
    for got, wanted in zip(
        [value, *gradients], [expected, *torch.autograd.grad(expected, theirs, upstream)], strict=True
    ):
        torch.testing.assert_close(got.cpu().double(), wanted, rtol=0, atol=tolerance * wanted.abs().max().item())
