"""Stands in for `sweeps/padded.py` where there is no GPU: it sleeps, and can be made to sleep a known share longer."""

import time

import torch

import farm

PERCENT_WASTED = 0


@farm.benchmark
def padded(ms: int) -> farm.Inputs:
    return farm.Inputs(torch.ones(4), ms)


padded.reference("torch")(lambda x, ms: x + 1)


@padded.provider("sleep")
def sleep(x: torch.Tensor, ms: int) -> torch.Tensor:
    time.sleep(ms * (100 + PERCENT_WASTED) / 1e5)
    return x + 1
