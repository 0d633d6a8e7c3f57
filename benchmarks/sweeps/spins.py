"""A kernel that spins for a known time by the GPU's own clock, launched in the ways that mislead timers."""

import functools
import time

import torch
import triton
import triton.language as tl

import farm

HOST_SLEEP_S = 200e-6


@triton.jit(do_not_specialize=["nanoseconds"])
def spin_kernel(nanoseconds: tl.tensor) -> None:
    started = tl.extra.cuda.globaltimer()
    while tl.extra.cuda.globaltimer() - started < nanoseconds:
        pass


@farm.benchmark
def spin(us: int) -> farm.Inputs:
    return farm.Inputs(torch.zeros(1), us)


@spin.provider("plain")
def plain(done: torch.Tensor, us: float) -> torch.Tensor:
    spin_kernel[(1,)](int(1000 * us), num_warps=1)
    return done


@functools.cache
def other_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@spin.provider("side_stream")
def side_stream(done: torch.Tensor, us: float) -> torch.Tensor:
    other_stream().wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(other_stream()):
        return plain(done, us)


@spin.provider("host_sleeps")
def host_sleeps(done: torch.Tensor, us: float) -> torch.Tensor:
    plain(done, us / 2)
    time.sleep(HOST_SLEEP_S)
    return plain(done, us / 2)
