"""Gives a layer a subclass of its own class, which differs only in `forward`. Its state and its hooks stay."""

import functools
from collections.abc import Collection
from typing import Any, cast

import torch

from farm_kernels.arguments import FLOAT_DTYPES
from farm_kernels.patching import fla_layers, layernorm, mlp
from farm_kernels.patching.conditions import kernels_run_on
from farm_kernels.patching.report import Report

# Each says whether a module `resembles` its kind, has any `objection` to it, and makes a class's `new_forward`.
_KINDS: dict[str, Any] = {"linear_attention": fla_layers, "layernorm": layernorm, "swiglu": mlp}
_PATCHED_CLASSES: set[type] = set()


def patch(model: torch.nn.Module, *, only: Collection[str] | None = None) -> Report:
    """Puts our kernels into FLA's GLA and RetNet layers, `nn.LayerNorm` and Llama-style MLPs, in place.

    `only` names the families to use: `linear_attention`, `layernorm` or `swiglu`. A call that our kernels would not
    compute just as the layer does, such as one on a CPU, goes to the layer's own code.
    """
    if not isinstance(model, torch.nn.Module):
        raise ValueError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    families = list(_KINDS) if only is None else [only] if isinstance(only, str) else list(only)
    if unknown := [family for family in families if family not in _KINDS]:
        raise ValueError(f"only has {unknown[0]!r}; it may have {', '.join(_KINDS)}")
    report = Report({}, {}, [])
    for name, module in model.named_modules():
        family = next((family for family in families if _KINDS[family].resembles(module)), None)
        if family is None:
            continue
        if reason := _objection(module) or _KINDS[family].objection(module):
            report.left[name] = reason
            continue
        module.__class__ = _patched_class(cast(type, type(module)), family)
        report.changed[name] = family
        if not all(kernels_run_on(one.device) and one.dtype in FLOAT_DTYPES for one in _weights(module)):
            report.waiting.append(name)
    return report


def _objection(module: torch.nn.Module) -> str | None:
    if type(module) in _PATCHED_CLASSES:
        return "it is patched already"
    if "forward" in vars(module):
        return "something else has replaced its forward"
    return None


def _weights(module: torch.nn.Module) -> list[torch.Tensor]:
    return [one for one in module.parameters() if one.is_floating_point()]


@functools.cache
def _patched_class(original: Any, family: str) -> type:
    def reduce(self: torch.nn.Module, _protocol: int) -> tuple[Any, ...]:
        """For `pickle` and `copy`, which cannot find this class by its name."""
        return _new_patched, (original, family), self.__getstate__()

    ours, theirs = _KINDS[family].new_forward(original), original.forward

    @functools.wraps(ours)
    def forward(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        return (ours if original.forward is theirs else original.forward)(self, *args, **kwargs)

    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": __name__}
    patched = type(original.__name__, (original,), members)
    _PATCHED_CLASSES.add(patched)
    return patched


def _new_patched(original: type, family: str) -> Any:
    return object.__new__(_patched_class(original, family))
