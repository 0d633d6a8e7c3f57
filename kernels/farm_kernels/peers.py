"""Other people's kernels, which run beside ours where they are installed."""

import functools
import importlib
import os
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
def compiled(function: Callable[..., Any], mode: str | None = None) -> Callable[..., Any]:
    """Specialised for each shape, which is torch.compile at its fastest."""
    if not torch.cuda.is_available():
        raise farm.Skip("torch.compile is compared on a GPU only")
    return torch.compile(function, dynamic=False, mode=mode)


def autotuning_mode() -> str:
    """torch.compile's mode that times its candidates, which may take minutes for each new shape."""
    if os.environ.get("FARM_MAX_AUTOTUNE") != "1":
        raise farm.Skip("max-autotune may take minutes for each shape; set FARM_MAX_AUTOTUNE=1 to run it")
    return "max-autotune-no-cudagraphs"
