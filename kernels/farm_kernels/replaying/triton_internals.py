"""Triton's private names: the C function behind a compiled kernel, and the form in which it takes descriptors."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import triton

from farm_kernels.replaying.torch_internals import ensure_context

_RELEASE = tuple(triton.__version__.split(".")[:2])
_KNOWN_RELEASES = {("3", "6"), ("3", "7"), ("3", "8"), ("3", "9")}
_KEPT_DESCRIPTORS = 64  # for each argument; the layers of a model share a signature, and differ in their addresses
_runtime = triton.knobs.runtime

Encoder = Callable[[int], list[Any]]  # from a tensor's address to the arguments that stand for its descriptor


@dataclass(frozen=True)
class Entry:
    """`function` takes three sizes of the grid, the stream, `settings`, and the arguments, with addresses as ints."""

    function: Callable[..., None]
    settings: tuple[Any, ...]
    takes_a_tuple: bool  # of the kernel's arguments
    encoders: list[Encoder]


def is_watched() -> bool:
    """Whether a profiler or a debugger expects launches to pass through Triton."""
    entering, leaving = _runtime.launch_enter_hook, _runtime.launch_exit_hook
    return getattr(entering, "calls", entering) or getattr(leaving, "calls", leaving) or _runtime.debug


def device_and_stream_getters() -> tuple[Callable[[], int], Callable[[int], int]]:
    driver = triton.runtime.driver.active
    return driver.get_current_device, driver.get_current_stream


def entry_of(compiled: Any, descriptors: list[Any]) -> Entry | None:
    """Of what a launch returned. None if the kernel must be launched in the ordinary way."""
    if _RELEASE not in _KNOWN_RELEASES:
        return None
    try:
        return _entry_of(compiled, descriptors)
    except (AttributeError, ImportError, KeyError, TypeError):
        return None


def _entry_of(compiled: Any, descriptors: list[Any]) -> Entry | None:
    from triton.backends.nvidia.driver import CudaLauncher

    launcher = compiled.run
    if type(launcher) is not CudaLauncher or getattr(launcher, "gsan_enabled", False):
        return None
    layouts = getattr(compiled.metadata, "tensordesc_meta", None) or []
    if launcher.global_scratch_size or launcher.profile_scratch_size or len(layouts) != len(descriptors):
        return None
    # With descriptors, `launch` is a wrapper that encodes them again at each call.
    function = inspect.getclosurevars(launcher.launch).nonlocals["launcher"] if descriptors else launcher.launch
    encoders = list(map(_encoder, descriptors, layouts))
    first = (compiled.function, launcher.launch_cooperative_grid, launcher.launch_pdl)
    scratch, hooks = (None, None), (None, None, None)
    if _RELEASE == ("3", "6"):
        return Entry(function, (*first, *scratch, compiled.packed_metadata, *hooks), False, encoders)
    types = (launcher.arg_annotations, launcher.kernel_signature)
    return Entry(function, (*first, compiled.packed_metadata, *hooks, *scratch, *types), True, encoders)


def _encoder(descriptor: Any, layout: Any) -> Encoder:
    from triton.backends.nvidia.driver import make_tensordesc_arg

    fields, is_cuda = {**vars(descriptor), "base": None}, descriptor.base.is_cuda
    unused = [None] * (len(inspect.signature(make_tensordesc_arg).parameters) - 2)

    @functools.lru_cache(_KEPT_DESCRIPTORS)
    def encode(address: int) -> list[Any]:
        if is_cuda:
            ensure_context()
        moved = SimpleNamespace(**fields)
        moved.base = SimpleNamespace(data_ptr=lambda: address)
        return make_tensordesc_arg(moved, layout, *unused)

    encode(descriptor.base.data_ptr())  # if this Triton is built otherwise, it fails here and not in a replay
    return encode
