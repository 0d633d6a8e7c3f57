"""Providers that are right, and hard to time."""

import itertools

import torch
import triton
import triton.language as tl

import farm

calls = itertools.count()


@triton.jit
def double_kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, at < n), at < n)


def double(x, block=1024):
    y = torch.empty_like(x)
    double_kernel[(triton.cdiv(x.numel(), block),)](x, y, x.numel(), block)
    return y


@farm.benchmark
def doubling(n: int = 2**20, claimed: int = 1) -> farm.Inputs:
    x = torch.randn(n)
    return farm.Inputs(x, bytes=2 * x.nbytes * claimed, flops=n * claimed)


doubling.reference("torch")(lambda x: x * 2)
doubling.provider("triton")(double)
doubling.provider("in_place")(lambda x: x.mul_(2))
doubling.provider("synchronizes")(lambda x: x * (2 + 0 * x[0].item()))
doubling.provider("waits_for_the_device")(lambda x: torch.cuda.synchronize() or x * 2)
doubling.provider("compiles_late")(lambda x: double(x, 512 if next(calls) else 256))
doubling.provider("copies")(lambda x: torch.empty_like(x).copy_(x).mul_(2))


@doubling.provider("stream_does_not_wait")
def stream_does_not_wait(x):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        y = double(x)
    torch.cuda.current_stream().wait_stream(stream)
    return y


@doubling.provider("is_not_waited_for")
def is_not_waited_for(x):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    y = torch.empty_like(x)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000)
        return torch.mul(x, 2, out=y)


@doubling.provider("on_the_default_stream")
def on_the_default_stream(x):
    y = torch.empty_like(x)
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.mul(x, 2, out=y)
    return y + 0


@doubling.provider("spoils_the_records")
def spoils_the_records(x):
    torch.empty(1, dtype=torch.uint64, device=x.device).fill_(0)
    return x * 2


@triton.jit
def sum_kernel(x_ptr, sums_ptr, POLICY: tl.constexpr):
    x = tl.load(x_ptr + tl.program_id(0) * 4096 + tl.arange(0, 4096), eviction_policy=POLICY)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(x))


@farm.benchmark
def summing() -> farm.Inputs:
    return farm.Inputs(torch.randn(512, 4096))


def sums(x, policy):
    out = x.new_empty(len(x))
    sum_kernel[(len(x),)](x, out, policy)
    return out


summing.reference("torch")(lambda x: x.sum(1))
summing.provider("plain")(lambda x: sums(x, ""))
summing.provider("evict_last")(lambda x: sums(x, "evict_last"))
