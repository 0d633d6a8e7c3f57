import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# In the interpreter, bfloat16 would take the kernels of float32.
DTYPES = [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)]


def randn(*shape, dtype=torch.float32, grad=False):
    return torch.randn(shape, device=DEVICE).to(dtype).requires_grad_(grad)


def precise(tensor):
    return None if tensor is None else tensor.detach().double().requires_grad_(tensor.requires_grad)


def assert_replays_the_same_bits(compute):
    """`compute` returns tensors, and must make its own leaves to differentiate."""
    expected = [one.detach() for one in compute()]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = compute()
    for _ in range(20):
        for one in captured:
            one.detach().fill_(torch.nan)
        graph.replay()
        assert all(map(torch.equal, captured, expected))


def error(actual, truth, least_size=1e-30):
    """Relative, in the norm. `least_size` is the root mean square under which it becomes absolute."""
    assert actual.shape == truth.shape
    return ((actual.double() - truth).norm() / max(truth.norm(), least_size * max(1, truth.numel()) ** 0.5)).item()
