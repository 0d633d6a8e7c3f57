"""A provider's own view of the inputs, and what `prepare` makes of them. Every call finds them as they were."""

import operator
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from typing import Any

import torch

from farm.measuring.checking import draws, guards, storages, trees
from farm.measuring.checking.draws import Args, Draw
from farm.measuring.checking.snapshot import Snapshot
from farm.measuring.checking.stray_writes import StrayWrite, find_stray_writes
from farm.measuring.checking.structure import Structure

Aliases = dict[int, torch.Tensor]  # by the identity of the tensor that each stands for


class Arguments:
    def __init__(self, prepare: Callable[..., Any] | None, keep_grad: bool) -> None:
        self.inputs: Args = ()
        self.prepared: Args = ()
        self.changes_inputs = False
        self.is_repeated = True  # else nothing of its own needs to be restored
        self.is_guarded = False
        self.undoes_additions = False  # to lists, dicts and objects, before each call
        self.forgets_additions = False  # for each draw
        self._prepare, self._keep_grad = prepare, keep_grad
        self._source: Args | None = None
        self._own = Snapshot()  # of what `prepare` and `finish` made
        self._structure = Structure(())
        self._copied: set[str] | None = None  # the places of changed inputs for which a prepared copy stands
        self._rebinds = False
        self._written: dict[Snapshot, set[int]] = {}  # the storages that it was seen to write to

    def take_from(self, draw: Draw) -> None:
        """New values come in the same storages and objects wherever they can, so that no cache can tell."""
        self._written, self._generators = {}, draw.generators
        is_same_source, self._source, self._shared = draw.args is self._source, draw.args, draw.snapshot
        if is_same_source and not self._prepare:
            self._structure.restore(whole=self.undoes_additions or self.forgets_additions)
            self._structure.forget_cached_properties()
            return
        self._own, self._copied, earlier = Snapshot(), None, self.prepared
        self.prepared = self.inputs = trees.fresh_leaves(draw.args, self._keep_grad)
        if self._prepare:
            with guards.InputBands() if self.is_guarded else nullcontext():
                prepared = self._prepare(*self.inputs)
            self.prepared = tuple(prepared) if isinstance(prepared, tuple | list) else (prepared,)
            if is_same_source and draws.can_take_new_values(earlier, self.prepared):
                self._move_into(earlier)
        self._leaves = trees.map_tensors(_without_history, self.prepared)
        self._structure = Structure((self._leaves, self.inputs))
        self._differentiable = trees.differentiable(self._leaves)
        self._before = {place: _state_of(leaf) for place, leaf in trees.leaves(self.inputs).items()}
        self.protect(trees.tensors(self.prepared))

    def protect(self, tensors: Iterable[torch.Tensor]) -> None:
        if self.is_repeated:
            self._own.add(tensors, self._shared)

    def bound(self) -> tuple[Args, dict[str, torch.Tensor], Aliases]:
        """The arguments of one call, those of their tensors that require grad, and the tensors made for this call."""
        for generator, state in self._generators:
            generator.set_state(state)
        fresh: Aliases = {}
        args = _with_fresh_tensors(self._leaves, fresh, self._structure.held_ids)
        return args, {place: fresh.get(id(one), one) for place, one in self._differentiable.items()}, fresh

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor in self._shared or tensor in self._own

    def original_inputs(self) -> Args:
        assert self._source is not None
        return trees.map_tensors(self._original, self._source, isolate=True)

    def original_at(self, place: str) -> torch.Tensor | None:
        """The tensor that stood at a place of the inputs, with the values that it had."""
        before = self._before.get(place)
        return self._original(before) if isinstance(before, torch.Tensor) else None

    def inputs_at(self, places: Collection[str] | None, given: Aliases) -> dict[str, Any]:
        """With None, all that have changed. A copy that `prepare` put in an input's place stands for it."""
        if places is not None and not places:
            return {}
        now = {place: _as_left(leaf, given) for place, leaf in trees.leaves(self.inputs).items()}
        if places is None:
            written = self._shared.changed()
            # One with a history, such as the weight under weight_norm, is worked out anew from the others.
            derived = {
                place for place, one in trees.differentiable(self._source).items() if one.grad_fn and "." in place
            }
            return {
                place: now[place]
                for place in now
                if place not in derived and self._has_changed(place, now[place], written)
            }
        if self._prepare:
            prepared = trees.leaves(self._leaves)
            if self._copied is None:
                written = self._shared.changed()
                self._copied = {
                    one for one in places if one in prepared and not self._has_changed(one, now.get(one), written)
                }
            now |= {place: _as_left(prepared.get(place), given) for place in self._copied}
        return {place: now[place] for place in places if place in now}

    def is_addition(self, place: str) -> bool:
        return self._before.get(place) is None

    def has_additions(self) -> bool:
        return any(self.is_addition(place) for place, leaf in trees.leaves(self.inputs).items() if leaf is not None)

    def restore_structure(self) -> None:
        if self._rebinds or self.undoes_additions:
            self._structure.restore(whole=self.undoes_additions)

    def restore_memory(self) -> None:
        for snapshot, addresses in self._written.items():
            snapshot.restore(addresses)

    def tidy_up(self) -> StrayWrite | None:
        """Leaves everything as it was, and learns whether later samples must restore it."""
        if self._source is None:
            return None
        self._rebinds |= self._structure.has_changed()
        self.restore_structure()
        strays = []
        for snapshot, tree, name in (
            (self._shared, self._source, "input"),
            (self._own, self.prepared, "prepared argument"),
        ):
            if written := snapshot.changed():
                zeroed = self._zeroed_buffers(written) if snapshot is self._own else set()
                self._written.setdefault(snapshot, set()).update(written - zeroed)
                self.changes_inputs |= snapshot is self._shared
                found = find_stray_writes(snapshot, written, trees.leaves(tree, name))
                strays += [one for one in found if one.is_past_the_end or snapshot is self._shared]
                snapshot.restore(written)
        return max(strays, key=lambda one: one.is_past_the_end, default=None)

    def _zeroed_buffers(self, written: set[int]) -> set[int]:
        """Those that `prepare` made are not zeroed again between samples, since no real caller would do that."""
        zeroed: set[int] = set()
        others: set[int] = set()
        for place, one in trees.leaves(self.prepared).items():
            if isinstance(one, torch.Tensor) and storages.is_plain(one) and storages.address(one) in written:
                given = self.original_at(place)
                is_copy = given is not None and given.shape == one.shape and not storages.bits(given.to_dense()).any()
                is_zeroed = not (is_copy or storages.bits(self._own.original(one)).any())
                (zeroed if is_zeroed else others).add(storages.address(one))
        return zeroed - others

    def _original(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._shared.original(tensor) if storages.is_plain(tensor) and tensor in self._shared else tensor

    def _has_changed(self, place: str, leaf: Any, written: set[int]) -> bool:
        before = self._before.get(place)
        if isinstance(before, torch.Tensor) and isinstance(leaf, torch.Tensor):
            now, then = (
                [(one.data_ptr(), storages.layout(one)) for one in storages.parts_of([t])] for t in (leaf, before)
            )
            if now == then and not any(storages.address(part) in written for part in storages.parts_of([leaf])):
                return False
            is_comparable = (
                all(map(storages.is_plain, (leaf, before))) and storages.layout(leaf)[:2] == storages.layout(before)[:2]
            )
            return not (is_comparable and torch.equal(storages.bits(leaf), storages.bits(self._original(before))))
        # A private or new attribute is usually a cache, which is the reference's own business.
        if (
            "._" in place
            or place.endswith(".training")
            or not (place in self._before or place.endswith(("]", ".grad")))
        ):
            return False
        return (
            isinstance(leaf, torch.Tensor)
            or isinstance(before, torch.Tensor)
            or (isinstance(leaf, int | float) and leaf is not before and leaf != before)
        )

    def _move_into(self, earlier: Args) -> None:
        pairs = list(zip(trees.tensors(earlier), trees.tensors(self.prepared), strict=True))
        apart = [(old, new) for old, new in pairs if storages.address(old) != storages.address(new)]
        if any(one in self._shared for pair in apart for one in pair):
            return
        for old, new in {storages.address(old): (old, new) for old, new in apart}.values():
            storages.whole(old, torch.uint8).copy_(storages.whole(new, torch.uint8))
        for old, new in apart:
            new.data = old.data


def _state_of(leaf: Any) -> Any:
    return leaf.detach() if isinstance(leaf, torch.Tensor) else leaf


def _as_left(leaf: Any, given: Aliases) -> Any:
    """`x.data = …`, and most updates of a sparse tensor, give other memory to the call's own alias alone."""
    if (alias := given.get(id(leaf))) is None:
        return leaf
    now, before = ([storages.address(part) for part in storages.parts_of([one])] for one in (alias, leaf))
    return leaf if now == before else alias


def _without_history(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.is_leaf else trees.leaf_like(tensor, tensor)


def _with_fresh_tensors(item: Any, fresh: Aliases, held: frozenset[int]) -> Any:
    """A call may give a tensor history or another shape. One that a list or an object holds is restored there."""
    if isinstance(item, torch.Tensor):
        if (key := id(item)) not in held and key not in fresh:
            fresh[key] = trees.leaf_like(item, item)
            if (gradient := item.grad) is not None:
                fresh[key].grad = gradient
        return fresh.get(key, item)
    if not isinstance(item, tuple):
        return item
    items = [_with_fresh_tensors(one, fresh, held) for one in item]
    if all(map(operator.is_, items, item)):
        return item
    return item._make(items) if hasattr(item, "_make") else type(item)(items)
