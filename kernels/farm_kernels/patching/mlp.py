"""The MLP of Hugging Face's Llama, which dozens of other models copy under their own names.

Many more have the same three projections, and also scale, clamp or drop out. So a class is known by its code.
"""

from collections.abc import Callable
from typing import Any

import torch

from farm_kernels.arguments import autocast_dtype
from farm_kernels.bypassing import objection_to_bypassing
from farm_kernels.patching.conditions import kernels_take
from farm_kernels.swiglu import swiglu

_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_SILUS = {("torch.nn.modules.activation", "SiLU"), ("transformers.activations", "SiLUActivation")}


def _returning(self: Any, x: Any) -> Any:
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def _assigning(self: Any, x: Any) -> Any:
    y = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return y


def _instructions(function: Any) -> tuple[Any, ...] | None:
    """Without the names of its variables."""
    code = getattr(function, "__code__", None)
    return code and (code.co_code, code.co_names, code.co_argcount)


def resembles(module: torch.nn.Module) -> bool:
    return set(_PROJECTIONS) <= dict(module.named_children()).keys()


def objection(module: Any) -> str | None:
    own_class = type(module)
    if own_class.__bases__ != (torch.nn.Module,):
        return f"{own_class.__name__} is a subclass of {own_class.__bases__[0].__name__}"
    if _instructions(own_class.forward) not in map(_instructions, (_returning, _assigning)):
        return "its forward is not just down_proj(act_fn(gate_proj(x)) * up_proj(x))"
    return _objection_to_parts(module)


def _objection_to_parts(module: Any) -> str | None:
    """Our kernels take the place of these modules' calls."""
    activation = type(module.act_fn)
    if (activation.__module__, activation.__name__) not in _SILUS:
        return f"its activation is {getattr(module.act_fn, '__name__', activation.__name__)}, not SiLU"
    return objection_to_bypassing(module, _PROJECTIONS, ["act_fn"])


def new_forward(original: Any) -> Callable[..., torch.Tensor]:
    def forward(self: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        if len(args) == 1 and not kwargs and _objection_to_parts(self) is None:
            x, gate, up, down = args[0], self.gate_proj, self.up_proj, self.down_proj
            parameters = (gate.weight, gate.bias, up.weight, up.bias, down.weight, down.bias)
            if kernels_take(x, *parameters) and _fit_together(x, parameters):
                y = swiglu(x.flatten(0, -2), *parameters)
                return y.view(*x.shape[:-1], y.shape[1])
        return original.forward(self, *args, **kwargs)

    return forward


def _fit_together(x: torch.Tensor, parameters: tuple[Any, ...]) -> bool:
    has_one_dtype = autocast_dtype(x) is not None or all(one is None or one.dtype == x.dtype for one in parameters)
    gate, up = parameters[0], parameters[2]
    return has_one_dtype and x.ndim >= 2 and gate.shape == up.shape and x.shape[-1] == gate.shape[1]
