"""What every family needs to launch Triton kernels: facts about the card, and a way through torch.compile."""

import functools
import importlib.util
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ParamSpec, TypeVar, cast

import torch
import triton

from farm_kernels.interpreting import for_interpreter
from farm_kernels.replaying import is_aligned, replayed
from farm_kernels.replaying.torch_internals import ensure_context

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

INTERPRETED: bool = triton.knobs.runtime.interpret


@dataclass(frozen=True)
class Card:
    multiprocessors: int
    shared_memory_bytes: int  # the most that one program may have
    is_hopper_or_later: bool
    has_tensor_memory: bool = False  # 512 columns, which hold every accumulator of a program; sm_100 and sm_110
    runs_hopper_cuda: bool = False  # it is an sm_90, and NVRTC is at hand

    @property
    def has_hoppers_shared_memory(self) -> bool:
        return self.shared_memory_bytes >= 227 * 1024


@functools.cache
def card_of(device: torch.device) -> Card:
    return read_card(device)


def read_card(device: torch.device) -> Card:
    if INTERPRETED:
        return Card(multiprocessors=3, shared_memory_bytes=99 * 1024, is_hopper_or_later=False)
    properties: Any = torch.cuda.get_device_properties(device)
    card = describe_card(properties.major, properties.multi_processor_count, properties.shared_memory_per_block_optin)
    has_nvrtc = importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")
    return replace(card, runs_hopper_cuda=properties.major == 9 and bool(has_nvrtc))


def describe_card(major: int, multiprocessors: int, shared_memory_bytes: int) -> Card:
    return Card(multiprocessors, shared_memory_bytes, major >= 9, major in (10, 11))


def copy_engine_serves(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether descriptors can be made of these dense tensors. Ask on the thread that will make them."""
    are_aligned = all(one.numel() and is_aligned(one) and not one.shape[-1] * one.itemsize % 16 for one in tensors)
    if not are_aligned or not card_of(tensors[0].device).is_hopper_or_later:
        return False
    if tensors[0].is_cuda:
        ensure_context()
    return True


def dense_strides(shape: Sequence[int]) -> list[int]:
    """A contiguous tensor's own may be anything on an axis of size 1."""
    return [math.prod(shape[number + 1 :]) for number in range(len(shape))]


def launcher(
    name: str, outputs_like: Callable[..., Any], uses_triton: bool = True
) -> Callable[[Callable[Arguments, Returned]], Callable[Arguments, Returned]]:
    """Makes a function launch on its first argument's device, be replayed, and stay opaque under torch.compile.

    `outputs_like` takes the same arguments and returns empty outputs. Eager calls bypass the operator,
    whose dispatch takes longer than a small kernel.
    """

    def decorate(launch: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
        if INTERPRETED and uses_triton:
            launch = for_interpreter(launch, outputs_like)
        if uses_triton:
            launch = replayed(launch)

        @functools.wraps(launch)
        def on_device(*args: Any, **kwargs: Any) -> Returned:
            if args[0].is_cuda and args[0].get_device() != torch.cuda.current_device():
                with torch.cuda.device(args[0].device):
                    return launch(*args, **kwargs)
            return launch(*args, **kwargs)

        operator = torch.library.custom_op(f"farm_kernels::{name}", on_device, mutates_args=())
        operator.register_fake(outputs_like)

        @functools.wraps(launch)
        def call(*args: Any) -> Returned:
            return operator(*args) if torch.compiler.is_compiling() else on_device(*args)

        # This one spares the two steps above. The inner one serves the operator, and a device that is not current.
        return cast(Callable[Arguments, Returned], replayed(call) if uses_triton else call)

    return decorate


def cdiv(dividend: int, divisor: int) -> int:
    """Triton's own takes microseconds, being callable from kernels too."""
    return -(-dividend // divisor)


def next_power_of_2(number: int) -> int:
    return 1 << max(0, number - 1).bit_length()
