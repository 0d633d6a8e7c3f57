"""Tensors nested in tuples, lists and dicts."""

import copy
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch

_CONTAINERS = (dict, tuple, list)


def leaves(nest: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Whatever is not a container, with its place, such as `[0]['state']`. A dict's order does not matter."""
    if isinstance(nest, dict):
        for key in sorted(nest, key=repr):
            yield from leaves(nest[key], f"{path}[{key!r}]")
    elif isinstance(nest, tuple | list):
        for index, item in enumerate(nest):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, nest


def tensors(nest: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves(nest) if isinstance(leaf, torch.Tensor)]


def differentiable(nest: Any) -> dict[str, torch.Tensor]:
    return {path: leaf for path, leaf in leaves(nest) if isinstance(leaf, torch.Tensor) and leaf.requires_grad}


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], nest: Any) -> Any:
    """A tensor that stands twice is mapped once. A container with no tensors stays the object that it is."""
    return _mapped(function, nest, {})


def _mapped(function: Callable[[torch.Tensor], torch.Tensor], item: Any, known: dict[int, torch.Tensor]) -> Any:
    if isinstance(item, torch.Tensor):
        if id(item) not in known:
            known[id(item)] = function(item)
        return known[id(item)]
    if not isinstance(item, _CONTAINERS):
        return item
    before = item.values() if isinstance(item, dict) else item
    after = [_mapped(function, value, known) for value in before]
    if all(map(operator.is_, before, after)):
        return item
    if isinstance(item, dict):
        same_kind = copy.copy(item)
        same_kind.update(dict(zip(item, after, strict=True)))
        return same_kind
    return item._make(after) if hasattr(item, "_make") else type(item)(after)


def fresh_leaves(nest: Any, keep_grad: bool = True) -> Any:
    """New tensors on the same memory, with no history."""
    return map_tensors(
        lambda one: one.detach().requires_grad_() if keep_grad and one.requires_grad else one.detach(), nest
    )


def copies(nest: Any) -> Any:
    return map_tensors(lambda tensor: tensor.detach().clone(), nest)
