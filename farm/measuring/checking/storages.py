"""Tensors as bytes and as views of a storage."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from farm.measuring.checking import trees
from farm.measuring.compat import torch_internals

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its elements simply lie in its storage."""
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_ordinary and not (
        tensor.is_nested or tensor.is_meta or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    )


def address(tensor: torch.Tensor) -> int:
    """Of its storage."""
    return tensor.untyped_storage().data_ptr()


def layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.storage_offset()


def parts_of(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [part for tensor in tensors for part in torch_internals.dense_parts(tensor)]


def whole(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """All of its storage, by default in the widest words that fit."""
    storage = tensor.untyped_storage()
    dtype = dtype or (torch.int64 if storage.nbytes() % 8 == 0 and storage.data_ptr() % 8 == 0 else torch.uint8)
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(storage)


def view_like(tensor: torch.Tensor, memory: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """The same view of another tensor's storage."""
    view = torch.empty(0, dtype=dtype or tensor.dtype, device=memory.device)
    return view.set_(memory.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """As integers, which every operation takes and in which NaN equals NaN. A complex128 gains an axis."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.itemsize == 16 else tensor
    return tensor.view(_WORDS[tensor.itemsize])


def writable(tensor: torch.Tensor) -> torch.Tensor:
    """Its bits, without the repeats of `expand`, which torch refuses to write to."""
    words = bits(tensor)
    return words if all(words.stride()) else words[tuple(slice(None if stride else 1) for stride in words.stride())]


def moved(tree: Any, dtype_for: Callable[[torch.dtype], torch.dtype | None]) -> Any:
    """A copy of the tree on new storages. Views stay views, with their strides. With no dtype, a tensor stays."""
    storages: dict[tuple[int, torch.dtype | None], torch.Tensor] = {}

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if (dtype := dtype_for(tensor.dtype)) is None:
            return trees.leaf_like(tensor, tensor)
        if not is_plain(tensor):
            return trees.leaf_like(tensor, tensor.detach().to(dtype, copy=True))
        is_converted = dtype != tensor.dtype
        if (key := (address(tensor), tensor.dtype if is_converted else None)) not in storages:
            storages[key] = whole(tensor, tensor.dtype).to(dtype) if is_converted else _clone(whole(tensor))
        return trees.leaf_like(tensor, view_like(tensor, storages[key], dtype))

    return trees.map_tensors(move, tree, isolate=True)


def _clone(memory: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(memory, pin_memory=memory.is_pinned()).copy_(memory)
