"""Tensors whose bytes wait in the host's memory, to leave the card's to others."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from farm.measuring.checking import storages


class Offloaded:
    """Their storages are empty meanwhile, so they must be farm's own, which no one else reads."""

    def __init__(self, tensors: Iterable[torch.Tensor] = ()) -> None:
        found = {storages.address(part): part.untyped_storage() for part in storages.parts_of(tensors)}
        self._copies = [
            (storage, torch.UntypedStorage(storage.nbytes(), device="cpu").copy_(storage))
            for storage in found.values()
            if storage.nbytes() and storage.resizable()
        ]
        self._empty()

    def restore(self) -> None:
        for storage, copy in self._copies:
            storage.resize_(copy.nbytes())
            storage.copy_(copy)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """For reading."""
        try:
            self.restore()
            yield
        finally:
            self._empty()

    def _empty(self) -> None:
        for storage, _ in self._copies:
            if storage.resizable():  # not once numpy has a view of it
                storage.resize_(0)


@contextmanager
def offloaded(tensors: Iterable[torch.Tensor]) -> Iterator[None]:
    away = Offloaded(tensors)
    try:
        yield
    finally:
        away.restore()
