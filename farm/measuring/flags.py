"""torch's process-wide settings, which must not leak from one provider to the next."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

_Setting = tuple[Callable[[], Any], Callable[[Any], Any]]
_UNREADABLE = object()


def _attribute(path: str) -> _Setting:
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, torch.backends)
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def _attention(name: str) -> _Setting:
    return getattr(torch.backends.cuda, f"{name}_sdp_enabled"), getattr(torch.backends.cuda, f"enable_{name}_sdp")


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)  # any other value slows every call


_AUTOCAST: list[tuple[Any, Any]] = [
    (torch.is_autocast_enabled, torch.set_autocast_enabled),
    (torch.get_autocast_dtype, torch.set_autocast_dtype),
]
# TF32 has an old and a new switch, and reading the old fails while they disagree. The old ones set the new
# ones too, so they come first.
_SETTINGS: dict[str, _Setting] = {
    "matmul precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    **{
        path: _attribute(path)
        for path in (
            *("cudnn.allow_tf32", "fp32_precision", "cudnn.fp32_precision", "cuda.matmul.fp32_precision"),
            *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision", "mkldnn.matmul.fp32_precision"),
            *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cuda.matmul.allow_fp16_accumulation"),
            "cuda.matmul.allow_fp16_reduced_precision_reduction",
            "cuda.matmul.allow_bf16_reduced_precision_reduction",
        )
    },
    **{f"{name} attention": _attention(name) for name in ("flash", "mem_efficient", "math", "cudnn")},
    **{
        f"{device} {get.__name__}": (functools.partial(get, device), functools.partial(put, device))
        for device in ("cpu", "cuda")
        for get, put in _AUTOCAST
    },
    "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "default device": (torch.get_default_device, _set_default_device),
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
}
_GETTERS = [get for get, _ in _SETTINGS.values()]


@dataclass(frozen=True)
class Flags:
    values: dict[str, Any]

    @classmethod
    def capture(cls) -> "Flags":
        return cls({name: _read(get) for name, (get, _) in _SETTINGS.items()})

    def apply(self) -> None:
        with suppress(RuntimeError):
            if [get() for get in _GETTERS] == list(self.values.values()):  # as they nearly always are
                return
        for name, (get, put) in _SETTINGS.items():
            if self.values[name] is not _UNREADABLE and _read(get) != self.values[name]:
                put(self.values[name])

    def without_tf32(self) -> "Flags":
        exact = {name: "ieee" for name in self.values if name.endswith("fp32_precision") and name.count(".") == 2}
        return Flags(self.values | exact | {"matmul precision": "highest", "cudnn.allow_tf32": False})


def _read(get: Callable[[], Any]) -> Any:
    try:
        return get()
    except RuntimeError:
        return _UNREADABLE
