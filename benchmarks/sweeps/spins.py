"""A kernel that spins for a known time by the GPU's own clock, launched in the ways that mislead timers."""

import functools
import time

import torch
import triton
import triton.language as tl

import farm

HOST_SLEEP_S = 200e-6


@triton.jit(do_not_specialize=["nanoseconds"])
def spin_kernel(stamps_ptr: tl.tensor, nanoseconds: tl.tensor, IS_FIRST: tl.constexpr) -> None:
    started = tl.extra.cuda.globaltimer()
    now = started
    while now - started < nanoseconds:
        now = tl.extra.cuda.globaltimer()
    if stamps_ptr is not None:
        tl.store(stamps_ptr + 1, now)
        if IS_FIRST:
            tl.store(stamps_ptr, started)


@farm.benchmark
def spin(us: int) -> farm.Inputs:
    return farm.Inputs(us, None)


@spin.provider("plain")
def plain(us: float, stamps: torch.Tensor | None, is_first: bool = True) -> None:
    """`stamps` may take the times at which the spinning began and ended."""
    spin_kernel[(1,)](stamps, int(1000 * us), is_first, num_warps=1)


@functools.cache
def other_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@spin.provider("side_stream")
def side_stream(us: float, stamps: torch.Tensor | None) -> None:
    other_stream().wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(other_stream()):
        plain(us, stamps)


@spin.provider("host_sleeps")
def host_sleeps(us: float, stamps: torch.Tensor | None) -> None:
    plain(us / 2, stamps)
    time.sleep(HOST_SLEEP_S)
    plain(us / 2, stamps, is_first=False)
