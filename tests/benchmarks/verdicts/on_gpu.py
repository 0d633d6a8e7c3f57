"""Faults that need a GPU."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl
from staleness import buffer, kept

import farm


@triton.jit
def twice_kernel(source, target, n, MASKS_STORE: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(target + at, 2 * tl.load(source + at, at < n, other=0.0), (at < n) | (not MASKS_STORE))


def twice(x, out, masks_store=True):
    twice_kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), masks_store)
    return out


@farm.benchmark
def doubling():
    return farm.Inputs(torch.randn(1000))


doubling.reference("right_torch")(lambda x: 2 * x)
doubling.provider("right_masked")(lambda x: twice(x, torch.empty_like(x)))
doubling.provider("wrong_stores_past_the_end")(lambda x: twice(x, torch.empty_like(x), masks_store=False))


@doubling.provider("wrong_finishes_after_returning")
def _(x):
    out = kept("late", lambda: 2 * x)
    kept("helper", lambda: ThreadPoolExecutor(1)).submit(lambda: (time.sleep(0.005), torch.mul(x, 2, out=out)))
    x[:8].abs()
    return out


@farm.benchmark
def captured():
    return farm.Inputs(torch.randn(2**24))


captured.reference("right_torch")(lambda x: (2 * x, x[:8] + 1))


@captured.provider("wrong_escapes_the_graph")
def _(x):
    with torch.cuda.stream(kept("stream", torch.cuda.Stream)):
        out = twice(x, buffer("escaped", x))
    return out, x[:8] + 1


@farm.benchmark
def large():
    """Large enough for the check's own kernels."""
    return farm.Inputs(torch.randn(1000, 1001, dtype=torch.float16), torch.randint(64, (1000,)))


def every_fifth(change):
    calls = itertools.count(1)
    return lambda x, _: change(2 * x) if next(calls) % 5 == 0 else 2 * x


large.reference("right_torch")(lambda x, _: 2 * x)
large.provider("right_masked")(lambda x, _: twice(x, torch.empty_like(x)))
large.provider("right_column_major")(lambda x, _: (2 * x).T.contiguous().T)
large.provider("right_in_a_graph")(torch.compile(lambda x, _: 2 * x, mode="reduce-overhead"))
large.provider("wrong_sometimes_rolled")(every_fifth(lambda y: y.roll(2, 0)))
large.provider("wrong_sometimes_last_element")(every_fifth(lambda y: (y[-1, -1].add_(1), y)[1]))


@farm.benchmark
def atomic_sums():
    return farm.Inputs(torch.randn(4000, 300), torch.randint(64, (4000,)))


atomic_sums.reference("right_torch")(lambda x, at: x.new_zeros(64, 300).index_add_(0, at, x))
atomic_sums.provider("right_reversed")(lambda x, at: x.new_zeros(64, 300).index_add_(0, at.flip(0), x.flip(0)))


@farm.benchmark
def captured_stages():
    return farm.Inputs(torch.randn(2**20, requires_grad=True))


captured_stages.reference("right_torch")(lambda x: (2 * x).sin())
captured_stages.provider("right_sums")(lambda x: (x + x).sin())


@captured_stages.provider("wrong_one_stage_escapes")
def _(x):
    with torch.cuda.stream(kept("stream", torch.cuda.Stream)):
        doubled = twice(x, buffer("stage", x))
    if not torch.cuda.is_current_stream_capturing():
        torch.cuda.current_stream().wait_stream(kept("stream", torch.cuda.Stream))
    return (doubled + 2 * (x - x.detach())).sin()
