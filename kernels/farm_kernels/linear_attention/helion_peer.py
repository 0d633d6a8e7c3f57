"""Helion's chunked linear attention, called as its own benchmark calls it.

The kernels are among Helion's examples and not in its package, so they run from a checkout.
"""

import functools
import importlib.util
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from triton.runtime.errors import OutOfResources

import farm
from farm_kernels.linear_attention.reference import retention_gates

TOLERANCE = 0.05  # its authors' own for gradients; a stricter check could drop the best peer from a comparison
_ENGINE = "examples/linear/linear_attention_engine.py"
_STORED = "examples/linear/_helion_aot_linear_attention_engine_cuda_sm{}{}.py"
_CHUNK = 64  # which its stored configs are tuned for


def gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    return _engine().helion_chunk_gla(q, k, v, g, C=_CHUNK, scale=q.shape[3] ** -0.5)


def retention(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    return _engine().helion_chunk_retention(q, k, v, g, C=_CHUNK, scale=q.shape[3] ** -0.5)


def heads_first(*tensors: Tensor) -> tuple[Tensor, ...]:
    """From [B,T,H,D] to Helion's own layout."""
    return tuple(one.transpose(1, 2).contiguous() for one in tensors)


def heads_first_with_decay(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    """Its retention takes the decay of every token, as [B,H,T]."""
    batch, length, heads, _ = q.shape
    gates = retention_gates(heads, torch.float32, q.device).to(q.dtype)
    return *heads_first(q, k, v), gates[:, None].expand(batch, heads, length).contiguous()


def tokens_first(o: Tensor, *_: Tensor) -> Tensor:
    """Not a transpose, which would hand Helion a strided upstream gradient to copy while it is timed."""
    return torch.stack(o.unbind(1), 2)


def _engine() -> ModuleType:
    if not (given := os.environ.get("FARM_HELION")):
        raise farm.Skip("Helion runs from a checkout of pytorch/helion; set FARM_HELION to its absolute path")
    return _loaded(given)


@functools.cache
def _loaded(given: str) -> ModuleType:
    checkout = Path(given).expanduser().resolve()
    if not (checkout / _ENGINE).is_file():
        raise farm.Skip(f"FARM_HELION is not a checkout of pytorch/helion: there is no {checkout / _ENGINE}")
    if not torch.cuda.is_available():
        raise farm.Skip("Helion needs a GPU")
    os.environ.setdefault("HELION_AUTOTUNE_CACHE", "AOTAutotuneCache")  # or each kernel tunes for minutes
    os.environ.setdefault("HELION_AUTOTUNE_BENCHMARK_SUBPROCESS", "0")  # which would run the main script again
    os.environ.setdefault("HELION_AOT_DATA_DIR", str(checkout / ".helion_aot"))  # or it litters the working directory
    spec = importlib.util.spec_from_file_location("helion_linear_attention_engine", checkout / _ENGINE)
    assert spec and spec.loader
    engine = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(checkout))  # the examples need the package of their own commit
    try:
        spec.loader.exec_module(engine)
    except ModuleNotFoundError as error:
        raise farm.Skip(f"Helion needs {error.name}, which is not installed") from None
    finally:
        sys.path.remove(str(checkout))  # its other folders have names as common as `examples` and `test`
    stored = checkout / _STORED.format(*torch.cuda.get_device_capability())
    for name, configs in runpy.run_path(str(stored)).items() if stored.is_file() else ():
        if name.startswith("_CONFIGS_") and (kernel := getattr(engine, name.removeprefix("_CONFIGS_"), None)):
            setattr(engine, name.removeprefix("_CONFIGS_"), with_configs_that_fit(kernel, configs))
    return engine


def with_configs_that_fit(kernel: Any, configs: list[dict[str, Any]]) -> Any:
    """Where the nearest shape's config needs too much shared memory, Helion times all its stored ones for the best."""
    unfit: dict[tuple[torch.Size, ...], Any] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        shapes = tuple(one.shape for one in args if isinstance(one, Tensor))
        if shapes not in unfit:
            try:
                return kernel(*args, **kwargs)
            except OutOfResources:
                unfit[shapes] = type(kernel)(kernel.fn, configs=configs, settings=kernel.settings)
        return unfit[shapes](*args, **kwargs)

    return call
