"""What measuring changes in a process, and must put back in the caller's."""

import gc
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy.random
import torch

from farm.measuring.checking import trees
from farm.measuring.flags import Flags

_SPARE_BYTES = 2**28  # that may stay in torch's cache; emptying it makes the caller's next allocations slow


@contextmanager
def preserved_state(device: torch.device, inputs: tuple[Any, ...]) -> Iterator[None]:
    """Inside, the device is current, and the caller's autocast and inference mode are off."""
    with ExitStack() as stack:
        stack.callback(gc.enable if gc.isenabled() else gc.disable)
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state(legacy=False))
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        for leaf in trees.leaves(inputs).values():  # tensors are copied, but these are not
            if isinstance(leaf, torch.Generator):
                stack.callback(leaf.set_state, leaf.get_state())
            elif isinstance(leaf, numpy.ndarray) and leaf.flags.writeable:
                stack.callback(numpy.copyto, leaf, leaf.copy())
        stack.enter_context(torch.inference_mode(False))
        # Inside the caller's autocast, a cached cast of a weight would outlive each call.
        stack.enter_context(
            torch.autocast(device.type, enabled=False, cache_enabled=not torch.is_autocast_enabled(device.type))
        )
        stack.callback(Flags.capture().apply)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(device), device)
            stack.callback(_restore_peak, torch.cuda.max_memory_allocated())
            stack.callback(torch.cuda.set_stream, torch.cuda.current_stream())
        yield


def _restore_peak(peak: int) -> None:
    """torch's record can be reset but not set, so it is reached again for a moment."""
    with suppress(RuntimeError):  # the card is full, or has had a fault
        torch.cuda.reset_peak_memory_stats()
        reserved = torch.cuda.memory_reserved()
        torch.empty(max(0, peak - torch.cuda.memory_allocated()), dtype=torch.uint8, device="cuda")
        if torch.cuda.memory_reserved() > reserved + _SPARE_BYTES:
            torch.cuda.empty_cache()
