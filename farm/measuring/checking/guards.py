"""Guard bands: extra bytes behind each new tensor, which show a write past its end."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

from farm.measuring.checking import storages
from farm.measuring.compat import torch_internals
from farm.measuring.protocol import Failure

BAND_BYTES = 2**14
# Harmless numbers in any float format. They differ, or a kernel that copies too far would go unseen.
_BEHIND_INPUTS, _BEHIND_OUTPUTS = 0x35, 0x3A
_EMPTY = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})
_FILLED = frozenset(
    {"zeros", "ones", "full", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
)
_FOR_KERNELS = _EMPTY | _FILLED | {"clone"}  # how a kernel's launcher gets memory to write to
_LARGE_BYTES = 2**20


class InputBands(torch_internals.OperatorMode):
    """Every tensor that is made inside gets a band, as part of its storage. A snapshot then covers it."""

    def on_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if torch_internals.makes_new_tensors(operator):
            for tensor in result if isinstance(result, tuple | list) else [result]:
                if _can_be_guarded(tensor):
                    _add_band(tensor, _BEHIND_INPUTS)
        return result


class OutputBands(torch_internals.OperatorMode):
    """Guards the tensors that a provider allocates inside, and fills the empty ones with NaN."""

    def __init__(self) -> None:
        super().__init__()
        self.spent_s = 0.0
        self._bands: dict[int, tuple[torch.Tensor, str]] = {}  # by the storage's identity, with a description

    def on_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.namespace != "aten":
            return self.look_inside(operator, args, kwargs)
        result, name = operator(*args, **kwargs), operator.__name__.partition(".")[0]
        if name in ("resize_", "resize_as_") and storages.is_plain(result):  # it may grow into its band
            self._bands.pop(torch_internals.storage_identity(result), None)
        elif name in _FOR_KERNELS and _can_be_guarded(result):
            started = time.perf_counter()
            if result.nbytes > _LARGE_BYTES:
                self._release_freed()
            band = _add_band(result, _BEHIND_OUTPUTS, is_empty=name in _EMPTY)
            self._bands[torch_internals.storage_identity(result)] = (
                band,
                f"{result.dtype} of shape {list(result.shape)}",
            )
            if result.is_cuda:  # a kernel on another stream would not wait for the fill
                torch_internals.synchronize()
            self.spent_s += time.perf_counter() - started
        return result

    def overrun(self, outputs: dict[str, Any]) -> str | None:
        """Names the first tensor whose band was written to."""
        bands = [band for band, _ in self._bands.values()]
        touched = [bool((band != _BEHIND_OUTPUTS).any()) for band in bands] if _any_touched(bands) else []
        if not any(touched):
            return None
        identity, (_, description) = list(self._bands.items())[touched.index(True)]
        plain = {
            place: one for place, one in outputs.items() if isinstance(one, torch.Tensor) and storages.is_plain(one)
        }
        places = (place for place, one in plain.items() if torch_internals.storage_identity(one) == identity)
        return next(places, f"a tensor that it allocates ({description})")

    def let_go(self) -> list[Callable[[], bool]]:
        """Returns, for each tensor, a way to ask whether it is still alive."""
        watches = [torch_internals.watch_storage(band) for band, _ in self._bands.values()]
        self._bands.clear()
        return watches

    def _release_freed(self) -> None:
        """Only the band is kept of a tensor that the provider has let go."""
        for identity, (band, description) in list(self._bands.items()):
            if band.storage_offset() > _LARGE_BYTES and torch_internals.is_sole_owner(band):
                copy = band.clone()
                del self._bands[identity]
                self._bands[torch_internals.storage_identity(copy)] = copy, description


def overrun_failure(place: str) -> Failure:
    # It may have reached past the band too, into what its rivals are judged by.
    return Failure("wrong", f"it writes past the end of {place}; mask its stores", fatal=True)


def add_input_bands(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in {storages.address(one): one for one in tensors if _can_be_guarded(one)}.values():
        _add_band(tensor, _BEHIND_INPUTS)


def is_in_band(original: torch.Tensor, offset: int) -> bool:
    """Whether a byte of an input's storage, as it was made, belongs to its band."""
    rest = storages.whole(original, torch.uint8)[offset:]
    return len(rest) < BAND_BYTES + 8 and bool((rest == _BEHIND_INPUTS).all())


def is_size_of(storage_bytes: int, tensor_bytes: int) -> bool:
    """Whether a storage holds only so many bytes, with or without a band."""
    return storage_bytes in (tensor_bytes, _with_band(tensor_bytes))


def _with_band(size: int) -> int:
    return size + BAND_BYTES + -size % 8


def _any_touched(bands: list[torch.Tensor]) -> bool:
    by_device = [[band for band in bands if band.device == device] for device in {band.device for band in bands}]
    return any(bool((torch.cat(some) != _BEHIND_OUTPUTS).any()) for some in by_device)


def _can_be_guarded(tensor: Any) -> bool:
    if not (isinstance(tensor, torch.Tensor) and storages.is_plain(tensor) and tensor.numel()):
        return False
    # Graphs are captured and warmed up on other streams. A band would join the graph, or be taken for a leak.
    if tensor.is_cuda and torch_internals.current_stream():
        return False
    return tensor.untyped_storage().resizable()


def _add_band(tensor: torch.Tensor, pattern: int, is_empty: bool = False) -> torch.Tensor:
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    if is_empty:
        storage.resize_(0)  # which spares a copy
    storage.resize_(_with_band(size))
    memory = storages.whole(tensor, torch.uint8)
    if is_empty:
        memory.fill_(0xFF)
    return memory[size:].fill_(pattern).data  # a view would hold the storage twice
