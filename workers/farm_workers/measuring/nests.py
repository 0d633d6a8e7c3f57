"""Tensors nested in tuples, lists and dicts."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch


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
    mapped: dict[int, torch.Tensor] = {}

    def visit(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            if id(item) not in mapped:
                mapped[id(item)] = function(item)
            return mapped[id(item)]
        if not isinstance(item, dict | tuple | list) or not tensors(item):
            return item
        if isinstance(item, dict):
            same_kind = copy.copy(item)
            same_kind.update({key: visit(value) for key, value in item.items()})
            return same_kind
        items = [visit(value) for value in item]
        return item._make(items) if hasattr(item, "_make") else type(item)(items)

    try:
        return visit(nest)
    finally:
        mapped.clear()  # `visit` is in a cycle, which would hold the tensors until the next collection


def fresh_leaves(nest: Any, keep_grad: bool = True) -> Any:
    """New tensors on the same memory, with no history."""
    return map_tensors(lambda tensor: tensor.detach().requires_grad_(keep_grad and tensor.requires_grad), nest)


def copies(nest: Any) -> Any:
    return map_tensors(lambda tensor: tensor.detach().clone(), nest)
