"""Tensors inside tuples, lists, dicts, modules, dataclasses and plain objects."""

import argparse
import collections
import copy
import dataclasses
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from farm.measuring.compat import torch_internals

SEQUENCES = (tuple, list, collections.deque)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace, collections.UserDict, collections.UserList)


def children(item: Any) -> dict[Any, Any] | None:
    """By index, key or attribute. None for a leaf."""
    if isinstance(item, torch.Tensor):
        return None
    if isinstance(item, SEQUENCES):
        return dict(enumerate(item))
    if isinstance(item, dict):
        return None if "__builtins__" in item else dict(item)  # a module's globals reach everything
    if isinstance(item, torch.nn.Module):
        return torch_internals.members_of(item)
    if (names := _declared_attributes(type(item))) is None:  # type: ignore[arg-type]
        return None
    return {name: getattr(item, name) for name in names if hasattr(item, name)} | getattr(item, "__dict__", {})


@functools.cache
def _declared_attributes(kind: type) -> tuple[str, ...] | None:
    """Those outside `__dict__`. None for a type that is machinery and not data, such as a logger or a kernel."""
    if kind is functools.partial:
        return "func", "args", "keywords"
    if kind is types.MethodType:
        return ("__self__",)
    package = kind.__module__.partition(".")[0]
    is_machinery = package in sys.stdlib_module_names or package in ("triton", "numpy")
    is_machinery |= kind.__module__.startswith("torch._") or issubclass(kind, type | enum.Enum | types.ModuleType)
    if is_machinery and not (dataclasses.is_dataclass(kind) or issubclass(kind, _NAMESPACES)):
        return None
    slots = tuple(name for base in kind.__mro__ for name, one in vars(base).items() if inspect.ismemberdescriptor(one))
    slots = tuple(name for name in slots if not name.endswith("__"))
    return slots if slots or kind.__dictoffset__ else None


def walk(tree: Any, place: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any, dict[Any, Any] | None]]:
    """Every item with its place, such as `[0]['state'].weight`, and its children. A dict's order does not matter."""
    if id(tree) in above:
        return
    below = children(tree)
    yield place, tree, below
    if (gradient := gradient_of(tree)) is not None:
        yield f"{place}.grad", gradient, None
    if not below:
        return
    is_indexed, above = isinstance(tree, (*SEQUENCES, dict)), (*above, id(tree))
    if any(isinstance(key, torch.Tensor) for key in below):  # as in an optimizer's state
        below = dict(enumerate(below.values()))
    for key in sorted(below, key=repr) if isinstance(tree, dict) else below:
        yield from walk(below[key], f"{place}[{key!r}]" if is_indexed else f"{place}.{key}", above)


def gradient_of(item: Any) -> torch.Tensor | None:
    """What an optimizer would find on it."""
    return item.grad if isinstance(item, torch.Tensor) and item.is_leaf else None


def leaves(tree: Any, place: str = "") -> dict[str, Any]:
    return {where: item for where, item, below in walk(tree, place) if below is None}


def tensors(tree: Any) -> list[torch.Tensor]:
    return [item for _, item, _ in walk(tree) if isinstance(item, torch.Tensor)]


def differentiable(tree: Any) -> dict[str, torch.Tensor]:
    return {place: item for place, item, _ in walk(tree) if isinstance(item, torch.Tensor) and item.requires_grad}


def graph_nodes(outputs: list[torch.Tensor]) -> set[Any]:
    """Those that a backward pass from them would go through."""
    waiting, seen = [one.grad_fn for one in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
    return seen


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], tree: Any, isolate: bool = False) -> Any:
    """A tensor that stands twice is mapped once. Whatever holds no changed tensor stays the object that it is.

    With `isolate`, modules, lists and dicts are copied even so.
    """
    memo: dict[int, Any] = {}
    _fill_memo(function, tree, isolate, memo, {})
    return copy.deepcopy(tree, memo)


def _fill_memo(
    function: Callable[[torch.Tensor], torch.Tensor],
    item: Any,
    isolate: bool,
    memo: dict[int, Any],
    seen: dict[int, bool],
) -> bool:
    """Notes what `deepcopy` must not copy itself, and returns whether the item holds a changed tensor."""
    if id(item) in seen:
        return seen[id(item)]
    if isinstance(item, torch.Tensor):
        memo[id(item)] = function(item)
        seen[id(item)] = memo[id(item)] is not item
        if seen[id(item)] and (gradient := gradient_of(item)) is not None:
            _fill_memo(function, gradient, isolate, memo, seen)
            memo[id(item)].grad = memo[id(gradient)]
        return seen[id(item)]
    seen[id(item)], below = False, children(item)
    changes = [_fill_memo(function, child, isolate, memo, seen) for child in (below or {}).values()]
    seen[id(item)] = any(changes)
    is_isolated = isolate and below is not None and isinstance(item, (*SEQUENCES, dict, torch.nn.Module))
    if not (any(changes) or is_isolated):
        memo[id(item)] = item
    return any(changes)


def leaf_like(tensor: torch.Tensor, data: torch.Tensor, keep_grad: bool = True) -> torch.Tensor:
    """`data` with no history, in the role that `tensor` has."""
    leaf, requires_grad = data.detach(), keep_grad and tensor.requires_grad
    if type(leaf) is torch.Tensor:  # any other type keeps itself
        leaf = leaf if type(tensor) is torch.Tensor else leaf.as_subclass(type(tensor))
        if tensor.__dict__:
            leaf.__dict__.update(tensor.__dict__)
    return leaf.requires_grad_() if requires_grad else leaf


def fresh_leaves(tree: Any, keep_grad: bool = True) -> Any:
    """A copy of the tree, whose tensors are on the same memory and have no history."""
    return map_tensors(lambda tensor: leaf_like(tensor, tensor, keep_grad), tree, isolate=True)


def copies(tree: Any) -> Any:
    return map_tensors(lambda tensor: tensor.detach().clone(), tree)
