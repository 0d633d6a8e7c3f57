"""A provider with a large space, in which some configs are wrong and some do not fit."""

import time

import farm


@farm.benchmark
def searchable(n: int):
    import torch

    return farm.Inputs(torch.randn(8), n)


searchable.reference("torch")(lambda x, n: -x)


@searchable.provider("tuned")
def tuned(x, n, a=1, b=1, c=1, layout="rows"):
    if b == 2:
        raise farm.Skip("does not fit")
    time.sleep(1e-4 * abs(a - n))
    return x if b == 3 else -x
