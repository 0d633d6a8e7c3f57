"""A record of what a tree's lists, dicts and objects hold, to undo what a provider rebinds there."""

import functools
from typing import Any

import torch

from farm.measuring.checking import storages, trees


class Structure:
    """Unless `whole` is given, what a provider added or put in the place of None stays: it is usually a cache."""

    def __init__(self, tree: Any) -> None:
        found = {id(item): (item, below) for _, item, below in trees.walk(tree) if below is not None}
        self._holders = [(item, below) for item, below in found.values() if not isinstance(item, tuple)]
        held = {id(one): one for _, below in self._holders for one in _tensors_among(tuple(below.values()))}
        self.held_ids = frozenset(held)
        self._tensors = [(one, one.detach(), one.requires_grad) for one in held.values() if storages.is_plain(one)]
        self._gradients = [(one, one.grad) for one in held.values() if one.is_leaf]

    def has_changed(self) -> bool:
        if any(trees.gradient_of(tensor) is not gradient for tensor, gradient in self._gradients):
            return True
        return any(_differences(holder, saved, whole=False) for holder, saved in self._holders) or any(
            _has_moved(tensor, data) or tensor.requires_grad != requires_grad
            for tensor, data, requires_grad in self._tensors
        )

    def restore(self, whole: bool) -> None:
        for holder, saved in self._holders:
            if not (keys := _differences(holder, saved, whole)):
                continue
            if isinstance(holder, trees.SEQUENCES):
                holder.clear()  # type: ignore[union-attr]
                holder.extend(saved.values())  # type: ignore[union-attr]
            else:
                for key in keys:
                    _put_back(holder, key, saved)
        for tensor, data, requires_grad in self._tensors:
            if tensor.grad_fn and not requires_grad:
                tensor.detach_()
            if _has_moved(tensor, data):
                tensor.data = data
        for tensor, gradient in self._gradients:
            if trees.gradient_of(tensor) is not gradient:
                tensor.grad = gradient

    def forget_cached_properties(self) -> None:
        """They were worked out from values that have been replaced since."""
        for holder, saved in self._holders:
            for name in set(getattr(holder, "__dict__", ())) - set(saved):
                if isinstance(getattr(type(holder), name, None), functools.cached_property):
                    del vars(holder)[name]


def _tensors_among(item: Any) -> list[torch.Tensor]:
    if isinstance(item, tuple):
        return [tensor for one in item for tensor in _tensors_among(one)]
    return [item] if isinstance(item, torch.Tensor) else []


def _has_moved(tensor: torch.Tensor, data: torch.Tensor) -> bool:
    return tensor.data_ptr() != data.data_ptr() or storages.layout(tensor) != storages.layout(data)


def _differences(holder: Any, saved: dict[Any, Any], whole: bool) -> list[Any]:
    now = trees.children(holder) or {}
    whole |= isinstance(holder, trees.SEQUENCES)
    replaced = [key for key, value in saved.items() if now.get(key, saved) is not value]
    if whole:
        return [*replaced, *(key for key in now if key not in saved)]
    return [key for key in replaced if saved[key] is not None]


def _put_back(holder: Any, key: Any, saved: dict[Any, Any]) -> None:
    # A frozen dataclass refuses setattr, and a module needs it to find its parameters.
    kind: Any = type(holder) if isinstance(holder, dict | torch.nn.Module) else object
    put, delete = (
        (kind.__setitem__, kind.__delitem__) if isinstance(holder, dict) else (kind.__setattr__, kind.__delattr__)
    )
    if key in saved:
        put(holder, key, saved[key])
    else:
        delete(holder, key)
