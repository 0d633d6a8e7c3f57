"""Copies of tensors' memory, to notice and undo what a provider writes there."""

from collections.abc import Iterable

import torch

from farm_workers.measuring import internals


class Snapshot:
    """It works on whole storages, so views, strides and aliases come back exactly."""

    def __init__(self, tensors: Iterable[torch.Tensor] = ()) -> None:
        self._saved: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self.add(tensors)

    def add(self, tensors: Iterable[torch.Tensor], *unless_in: "Snapshot") -> None:
        for part in (part for tensor in tensors for part in internals.dense_parts(tensor)):
            storage = part.untyped_storage()
            if storage.nbytes() and not any(storage.data_ptr() in other._saved for other in (self, *unless_in)):
                word = torch.int64 if storage.nbytes() % 8 == 0 and storage.data_ptr() % 8 == 0 else torch.uint8
                memory = torch.empty(0, dtype=word, device=part.device).set_(storage)
                self._saved[storage.data_ptr()] = (memory, memory.clone())

    def has_changed(self) -> bool:
        return not all(torch.equal(memory, saved) for memory, saved in self._saved.values())

    def restore(self) -> None:
        for memory, saved in self._saved.values():
            memory.copy_(saved)
