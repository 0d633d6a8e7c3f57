"""A call's signature: all that a replayed function may decide by. It holds no tensor."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from farm_kernels.replaying.script import Script
from farm_kernels.replaying.torch_internals import tensor_guard

ALIGNMENT = 16  # bytes; Triton compiles for whether an address is a multiple, and the copy engine needs one
PLAIN_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})
_VALUES = frozenset({bool, int, float, str, torch.dtype, torch.Size})


class Frozen:
    """A dataclass whose tensors are never replaced or reshaped, so that its identity can stand for their signatures."""


class NoSignatureError(Exception):
    pass


def describe(arguments: Iterable[Any], signature: list[Any], inputs: list[Any]) -> None:
    """Adds to the signature, and adds the tensors and `Frozen` objects to `inputs`."""
    for one in arguments:
        kind = type(one)
        if kind in PLAIN_TENSORS and not one.is_neg():
            signature += (one.dtype, one.shape, one.stride(), one.device, one.requires_grad, one.data_ptr() % ALIGNMENT)
            inputs.append(one)
        elif one is None:
            signature.append(None)
        elif kind in _VALUES:
            signature += (kind, one)  # True equals 1, but may be refused where 1 is not
        elif kind is tuple or kind is list:
            signature += (kind, len(one))
            describe(one, signature, inputs)
        elif kind is dict:
            signature += (kind, len(one))
            describe((*one, *one.values()), signature, inputs)
        elif isinstance(one, Frozen):
            signature.append(weakref.ref(one))
            inputs.append(one)
        else:
            raise NoSignatureError


def guard_for(arguments: Sequence[Any]) -> Callable[..., tuple[Any, ...] | None] | None:
    """A function that gives the inputs of arguments with this signature, and else None. It is quicker than `describe`.

    There is one only for tensors and plain values.
    """
    script, conditions = Script(len(arguments)), []
    tensors: dict[str, torch.Tensor] = {}
    for name, one in zip(script.inputs, arguments, strict=True):
        if type(one) in PLAIN_TENSORS:
            tensors[name] = one
            conditions.append(f"{name}.data_ptr() % {ALIGNMENT} == {one.data_ptr() % ALIGNMENT}")
        elif one is None or type(one) in _VALUES:
            conditions.append(f"type({name}) is {script.constant(type(one))} and {name} == {script.constant(one)}")
        else:
            return None
    if not tensors or not (are_alike := tensor_guard(list(tensors.values()))):
        return None
    names = ", ".join(tensors)
    conditions.insert(0, f"{script.constant(are_alike)}({names})")
    return script.function("guard", (), f"({names},) if {' and '.join(conditions)} else None")


def with_distinct_tensors(argument: Any, seen: set[int]) -> Any:
    """A tensor that is given twice becomes two, since a later call with the same signature may give two."""
    if type(argument) in (tuple, list):
        return type(argument)(with_distinct_tensors(one, seen) for one in argument)
    if type(argument) is dict:
        return {name: with_distinct_tensors(one, seen) for name, one in argument.items()}
    if type(argument) in PLAIN_TENSORS and id(argument) in seen:
        return argument[...]
    seen.add(id(argument))
    return argument
