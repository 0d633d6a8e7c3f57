"""Copies of tensors' memory, to notice and undo what a provider writes there."""

from collections.abc import Iterable

import torch

from farm.measuring.checking import fused, storages


class Snapshot:
    """It works on whole storages, so views, strides and aliases come back exactly."""

    def __init__(self, tensors: Iterable[torch.Tensor] = ()) -> None:
        self._saved: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._digests: dict[int, bytes] = {}  # of the copies, which spares reading them
        self.add(tensors)

    @classmethod
    def of_other_values(cls, tensors: Iterable[torch.Tensor], others: Iterable[torch.Tensor]) -> "Snapshot":
        """One that writes the values of `others` into `tensors`. They are laid out alike, but may lack the bands."""
        snapshot = cls()
        for part, other in zip(storages.parts_of(tensors), storages.parts_of(others), strict=True):
            if part.untyped_storage().nbytes() and part not in snapshot:
                memory = storages.whole(part)
                saved, size = memory.clone(), other.untyped_storage().nbytes()
                saved.view(torch.uint8)[:size] = storages.whole(other, torch.uint8)
                snapshot._saved[storages.address(part)] = memory, saved
        return snapshot

    @classmethod
    def of_copy(cls, tensors: Iterable[torch.Tensor], copies: Iterable[torch.Tensor]) -> "Snapshot":
        """One whose copies are already made."""
        snapshot = cls()
        for part, copy in zip(storages.parts_of(tensors), storages.parts_of(copies), strict=True):
            if part.untyped_storage().nbytes():
                memory = storages.whole(part)
                snapshot._saved[storages.address(part)] = memory, storages.whole(copy, memory.dtype)
        return snapshot

    def with_values_of(self, other: "Snapshot", addresses: Iterable[int] | None = None) -> "Snapshot":
        """Another, which shares the copies of these storages with `other`, and those of the rest with this one."""
        snapshot = Snapshot()
        taken = other._saved if addresses is None else addresses
        snapshot._saved = self._saved | {address: other._saved[address] for address in taken}
        return snapshot

    def copies(self) -> list[torch.Tensor]:
        return [saved for _, saved in self._saved.values()]

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return storages.address(tensor) in self._saved

    def add(self, tensors: Iterable[torch.Tensor], *unless_in: "Snapshot") -> None:
        for part in storages.parts_of(tensors):
            if part.untyped_storage().nbytes() and not any(part in other for other in (self, *unless_in)):
                memory = storages.whole(part)
                self._saved[storages.address(part)] = (memory, memory.clone())

    def original(self, tensor: torch.Tensor) -> torch.Tensor:
        """The saved values of one of its tensors."""
        return storages.view_like(tensor, self._saved[storages.address(tensor)][1])

    def changed(self) -> set[int]:
        """The addresses of the storages that differ from their copies."""
        if not self._saved:
            return set()
        unknown = {address: saved for address, (_, saved) in self._saved.items() if address not in self._digests}
        if found := fused.digests([*(memory for memory, _ in self._saved.values()), *unknown.values()]):
            self._digests.update(zip(unknown, found[len(self._saved) :], strict=True))
            return {address for address, now in zip(self._saved, found, strict=False) if now != self._digests[address]}
        return {address for address, (memory, saved) in self._saved.items() if not torch.equal(memory, saved)}

    def restore(self, only: Iterable[int] | None = None) -> None:
        for address in self._saved if only is None else only:
            memory, saved = self._saved[address]
            memory.copy_(saved)

    def first_stray_byte(self, views: list[torch.Tensor]) -> int | None:
        """Restores these views of one storage, and returns the offset of the first byte that is still changed."""
        for view in views:
            storages.writable(view).copy_(storages.writable(self.original(view)))
        memory, saved = self._saved[storages.address(views[0])]
        if torch.equal(memory, saved):
            return None
        word = int((memory != saved).view(torch.uint8).argmax())
        ours, theirs = (one[word : word + 1].view(torch.uint8) for one in (memory, saved))
        return word * memory.itemsize + int((ours != theirs).view(torch.uint8).argmax())
