"""The benchmarks' functions, in torch."""

import torch
from torch.nn import functional

_CONVOLUTIONS = {3: functional.conv1d, 4: functional.conv2d, 5: functional.conv3d}


def torch_shift(x: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    _, channels, height, width = x.shape
    rows = torch.arange(height, device=x.device)[:, None] + shifts[:, 0, None, None]
    columns = torch.arange(width, device=x.device) + shifts[:, 1, None, None]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    channel = torch.arange(channels, device=x.device)[:, None, None]
    return x[:, channel, rows.clamp(0, height - 1), columns.clamp(0, width - 1)].where(inside, 0)


def cudnn_convolution(x: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
    """With the quickest plan that cuDNN finds. torch keeps a shape's first plan, so every caller must search."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        return _CONVOLUTIONS[x.ndim](x, filters)
    finally:
        torch.backends.cudnn.benchmark = before
