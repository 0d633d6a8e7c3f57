"""FLA's GLA and RetNet layers. They keep their own code, and its calls to FLA's functions reach ours instead."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from farm_kernels import linear_attention
from farm_kernels.arguments import autocast_dtype
from farm_kernels.patching.conditions import kernels_take

_LAYERS = {("fla.layers.gla", "GatedLinearAttention"), ("fla.layers.multiscale_retention", "MultiScaleRetention")}
_DEAD = "fused_chunk_gla"  # FLA's raises, so the layer's call of it has come to lack the sequences' bounds


def _is_a_layer(own_class: type) -> bool:
    """By name, so that a model without FLA does not import it."""
    return (own_class.__module__, own_class.__name__) in _LAYERS


def resembles(module: torch.nn.Module) -> bool:
    return any(map(_is_a_layer, type(module).__mro__))


def objection(module: Any) -> str | None:
    if not _is_a_layer(type(module)):
        return f"{type(module).__name__} is a subclass of FLA's layer"
    if not _functions_called_by(type(module).forward):
        return "this version of its forward does not call FLA's functions by their names"
    if getattr(module, "gate_logit_normalizer", 1) < 0 or (getattr(module, "clamp_min", None) or 0) > 0:
        return "its log gates are positive"
    return None


def _functions_called_by(forward: Any) -> list[str]:
    """Those that are FLA's own. Ours of the same name need not compute what someone has put in their place."""
    if not isinstance(forward, FunctionType):
        return []
    named = [name for name in linear_attention.__all__ if name in forward.__code__.co_names and name != _DEAD]
    return [name for name in named if getattr(forward.__globals__.get(name), "__module__", "").startswith("fla.ops.")]


def new_forward(original: Any) -> Callable[..., Any]:
    """The same code with globals of its own, so that other models' layers are not changed."""
    theirs = original.forward
    names = theirs.__globals__ | {
        name: _replacing(name, theirs.__globals__[name]) for name in _functions_called_by(theirs)
    }
    del names["__name__"]  # torch.compile would look the globals up in the module of that name
    forward = FunctionType(theirs.__code__, names, theirs.__name__, theirs.__defaults__, theirs.__closure__)
    forward.__kwdefaults__ = theirs.__kwdefaults__
    return forward


def _replacing(name: str, theirs: Callable[..., Any]) -> Callable[..., Any]:
    ours = getattr(linear_attention, name)
    keywords = set(inspect.signature(ours).parameters)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not args and all(keyword in keywords for keyword in kwargs) and _has_tensors_for_us(kwargs):
            try:
                return ours(**kwargs)
            except NotImplementedError:
                return theirs(**kwargs)
        return theirs(*args, **kwargs)

    return call


def _has_tensors_for_us(kwargs: dict[str, Any]) -> bool:
    q, k, v = kwargs["q"], kwargs["k"], kwargs["v"]
    if not kernels_take(q, k, v, kwargs.get("g"), kwargs.get("gk"), kwargs.get("initial_state")):
        return False
    # Under autocast ours would round q, k and v to its dtype, and FLA's would not.
    return q.dtype == k.dtype == v.dtype == (autocast_dtype(q) or q.dtype)
