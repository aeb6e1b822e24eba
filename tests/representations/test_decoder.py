import pytest
import torch

from recon.representations.decoder import Decoder


def test_the_default_has_the_papers_size_and_positive_outputs(device):
    decoder = Decoder().build(16, 3, device)
    assert sum(parameter.numel() for parameter in decoder.parameters()) == 595
    assert (decoder(5 * torch.randn(100, 16, device=device)) > 0).all()


def test_tiny_cuda_nn_agrees_with_the_default():
    pytest.importorskip("tinycudann")
    device = torch.device("cuda")
    ours, theirs = (Decoder(backend=backend).build(16, 3, device) for backend in ("builtin", "tcnn"))
    with torch.no_grad():  # Its matrices are row-major, and the last is padded to 16 rows.
        for layer, matrix in zip(ours.layers, theirs.network.params.view(3, 16, 16), strict=True):
            layer.weight.copy_(matrix[: layer.out_features])
            layer.bias.zero_()
    inputs = torch.randn(1024, 16, device=device, requires_grad=True)
    outputs = ours(inputs), theirs(inputs)
    torch.testing.assert_close(*outputs, atol=0.01, rtol=0.01)
    gradients = [1024 * torch.autograd.grad(output.mean(), inputs)[0] for output in outputs]
    torch.testing.assert_close(*gradients, atol=0.01, rtol=0.02)
