"""Whether a kernel may read a module's parameters in place of calling it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.modules import module as torch_module

from farm_kernels.replaying.torch_internals import assume_constant_result

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def objection_to_bypassing(parent: Any, linears: Sequence[str], others: Sequence[str] = ()) -> str | None:
    """Of its children with these names."""
    for name in linears:
        part = getattr(parent, name)
        if type(part) is not torch.nn.Linear:
            return f"its {name} is a {type(part).__module__}.{type(part).__name__}, not torch's own Linear"
        if type(part.weight) not in PLAIN_TENSORS:
            return f"the weight of its {name} is a {type(part.weight).__name__}"
    for name in (*linears, *others):
        part = getattr(parent, name)
        if not has_its_own_forward(type(part)):
            return f"something else has replaced the forward of its {name}"
        if "forward" in part.__dict__ or any(getattr(part, hooks) for hooks in _HOOKS):
            return f"its {name} has hooks, which would not be called"
    if any(getattr(torch_module, f"_global{hooks}") for hooks in _HOOKS):
        return "every module has hooks, and those of its projections would not be called"
    return None


@assume_constant_result
def has_its_own_forward(own_class: Any) -> bool:
    """As its module defines it, where no other has put a function in its place."""
    return getattr(own_class.forward, "__globals__", {}).get("__name__") == own_class.__module__
