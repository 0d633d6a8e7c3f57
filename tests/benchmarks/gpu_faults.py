"""Providers that fail on a GPU in each way, between providers that are right."""

import itertools

import torch
import triton
import triton.language as tl

import farm

calls = itertools.count()


@triton.jit
def double_kernel(x_ptr, y_ptr, n, offset, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + offset + at, 2 * tl.load(x_ptr + at, at < n), at < n)


@triton.jit
def endless_kernel(flag_ptr):
    while tl.load(flag_ptr, volatile=True) == 0:
        pass


def double(x, offset=0, share=1.0):
    y = torch.empty_like(x)
    double_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, int(x.numel() * share), offset, 1024)
    return y


@farm.benchmark
def doubling(n: int) -> farm.Inputs:
    x = torch.randn(n)
    return farm.Inputs(x, bytes=2 * x.nbytes)


@doubling.reference("torch")
def eager(x):
    return x * 2


@doubling.provider("illegal_access")
def illegal_access(x):
    return double(x, offset=2**44)


@doubling.provider("endless")
def endless(x):
    endless_kernel[(1,)](torch.zeros(1, dtype=torch.int32, device=x.device))
    return double(x)


@doubling.provider("out_of_memory")
def out_of_memory(x):
    return x.new_empty(2**40)


@doubling.provider("side_stream")
def side_stream(x):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        return x * 2


@doubling.provider("synchronizes")
def synchronizes(x):
    return x * (2 + 0 * x[0].item())


@doubling.provider("writes_only_once")
def writes_only_once(x):
    scratch = torch.zeros(3 * len(x), device=x.device)  # so that the output does not get the first free block
    y = double(x) if next(calls) == 0 else torch.empty_like(x)
    del scratch
    return y


@doubling.provider("launches_nothing", check=False)
def launches_nothing(x):
    return x


doubling.provider("wrong_answer")(lambda x: double(x) + 0.01)
doubling.provider("half_written")(lambda x: double(x, share=0.5))
doubling.provider("in_place")(lambda x: x.mul_(2))
for fault in ("illegal_access", "endless", "wrong_answer", "out_of_memory"):
    doubling.provider(f"after_{fault}")(lambda x: double(x))
