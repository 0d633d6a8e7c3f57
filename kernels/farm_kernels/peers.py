"""Other people's kernels, which run beside ours where they are installed."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

import farm


@functools.cache
def peer(distribution: str, module: str, name: str) -> Any:
    if not torch.cuda.is_available():
        raise farm.Skip(f"{distribution} needs a GPU")
    try:
        return getattr(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise farm.Skip(f"{distribution} is not installed") from None


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Specialised for each shape, which is torch.compile at its fastest."""
    if not torch.cuda.is_available():
        raise farm.Skip("torch.compile is compared on a GPU only")
    return torch.compile(function, dynamic=False)
