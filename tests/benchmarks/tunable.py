"""A provider whose time is set by its keyword arguments, and some of whose settings go wrong."""

import ctypes
import os
import time
from pathlib import Path

import torch
from triton.runtime.errors import OutOfResources

import farm

FOLDER = Path(os.environ["TEST_FOLDER"])


@farm.benchmark
def tunable(best: int) -> farm.Inputs:
    return farm.Inputs(torch.randn(8), best)


@tunable.reference("torch")
def reference(x, best):
    time.sleep(0.004)
    return -x


@tunable.provider("tuned")
def tuned(x, best, size: int = 1000, dtype: torch.dtype = torch.float32):
    assert isinstance(dtype, torch.dtype)
    if size == 3:
        return x  # the quickest of all
    if size == 4:
        ctypes.string_at(0)
    if size == 5:
        raise OutOfResources(300_000, 232_448, "shared memory")
    if size == 6 and (FOLDER / "fail").exists():
        raise RuntimeError("not yet")
    if size == 1000:  # only a final calls the defaults
        (FOLDER / f"final-{best}.log").touch()
    is_lucky = size == 7 and "LUCK" in os.environ and not (FOLDER / f"final-{best}.log").exists()
    time.sleep(0.0005 if is_lucky else 0.002 if size == best else 0.006)
    return -x
