"""Lets code run as if on a card that this process cannot reach. Tensors hold no data, and kernels only compile."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch._subclasses import fake_tensor
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaLauncher

from farm.measuring.compat import triton_hooks
from farm.measuring.compat.triton_hooks import Compilation


class _Mode(fake_tensor.FakeTensorMode):
    avoid_device_init = True


def load_lazy_parts() -> None:
    """The first operator on such a tensor imports for seconds."""
    with _Mode():
        torch.empty(1).exp()


@contextmanager
def pretending(properties: dict[str, Any]) -> Iterator[None]:
    """`properties` are the card's, as torch gives them. What it replaces in torch and Triton stays replaced."""
    card = SimpleNamespace(**properties)
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": (card.major, card.minor),
        "get_device_name": card.name,
        "get_device_properties": card,
        "current_stream": SimpleNamespace(cuda_stream=0),
        **dict.fromkeys(("current_device", "_exchange_device", "_maybe_exchange_device"), 0),
        **dict.fromkeys(("synchronize", "set_device", "empty_cache"), None),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    vars(fake_tensor)["init_gpu_context"] = lambda _: None
    vars(torch.utils)["swap_tensors"] = lambda parameter, moved: setattr(parameter, "data", moved)  # for `Module.to`
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", 10 * card.major + card.minor, 32),
            get_active_torch_device=lambda: torch.device("cuda", 0),
            launcher_cls=CudaLauncher,
        )
    )
    triton_hooks.intercept_compiling(_compile_only)
    triton_hooks.only_name_candidates()
    with warnings.catch_warnings(action="ignore"), _Mode(allow_non_fake_inputs=True):
        yield


def _compile_only(compilation: Compilation) -> None:
    with suppress(Exception):  # the real launch will meet the same error, and report it
        compilation.build_launcher(compilation.run())
