"""How inputs reach a sandbox and outputs come back: tensors through shared memory, and the rest through its socket.

Inputs are pickled. What comes back is JSON, since unpickling would run the candidate's code.
"""

import io
import math
import pickle
from dataclasses import dataclass
from typing import Any

import torch

from farm.measuring.checking import storages
from farm.measuring.protocol import Failure

_ALIGNMENT = 512  # as torch's allocator gives


@dataclass(frozen=True)
class PackedInputs:
    pickled: bytes
    storages: list[tuple[int, torch.Tensor]]  # each one's offset in the shared memory, and its bytes
    size: int


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def pack_inputs(args: tuple[Any, ...], device: torch.device) -> PackedInputs:
    """Whole storages travel, so that views stay views, and guard bands show a stray write."""
    placed: dict[int, tuple[int, torch.Tensor]] = {}
    numbers: dict[int, int] = {}

    def end() -> int:
        return max((aligned(offset + len(memory)) for offset, memory in placed.values()), default=0)

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: Any) -> Any:
            if not (isinstance(item, torch.Tensor) and storages.is_plain(item) and item.device == device):
                return None
            if (address := storages.address(item)) not in placed:
                placed[address] = end(), storages.whole(item, torch.uint8)
            start = placed[address][0] // item.itemsize + item.storage_offset()
            view = item.dtype, start, tuple(item.shape), item.stride()
            return (
                numbers.setdefault(id(item), len(numbers)),
                type(item) is torch.nn.Parameter,
                item.requires_grad,
                view,
            )

    file = io.BytesIO()
    try:
        Pickler(file).dump(args)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise Failure("error", f"the benchmark's inputs cannot be pickled for a candidate: {error}") from None
    return PackedInputs(file.getvalue(), list(placed.values()), end())


def unpack_inputs(pickled: bytes, shared: torch.Tensor) -> tuple[Any, ...]:
    made: dict[int, torch.Tensor] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, described: Any) -> torch.Tensor:
            number, is_parameter, requires_grad, (dtype, *view) = described
            tensor = torch.empty(0, dtype=dtype, device=shared.device).set_(shared.untyped_storage(), *view)
            tensor = torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)
            return made.setdefault(number, tensor)

    return Unpickler(io.BytesIO(pickled)).load()


def write_output(output: Any, shared: torch.Tensor) -> Any:
    """Copies its tensors into the memory for outputs, and returns its description."""
    used = 0

    def describe(item: Any) -> Any:
        nonlocal used
        if isinstance(item, tuple | list):
            return {"items": list(map(describe, item))}
        if isinstance(item, dict):
            return {"keys": list(map(str, item)), "items": list(map(describe, item.values()))}
        if type(item) in (bool, int, float, str, type(None)):
            return {"value": item}
        # A subclass may put its work off until its values are read.
        if type(item) not in (torch.Tensor, torch.nn.Parameter) or item.layout != torch.strided or item.is_nested:
            raise Failure("wrong", f"it returns a {type(item).__name__}, and only plain, dense tensors can be judged")
        if item.device != shared.device:
            raise Failure("wrong", f"it returns a tensor on {item.device}, and the inputs are on {shared.device}")
        if used + item.nbytes > len(shared):
            raise Failure(
                "wrong", f"it returns a {item.dtype} of shape {list(item.shape)}, far more than the reference"
            )
        offset, used = used, aligned(used + item.nbytes)
        _view(shared, offset, item.dtype, item.shape).copy_(item.detach())
        return {"dtype": str(item.dtype).removeprefix("torch."), "shape": list(item.shape), "offset": offset}

    return describe(output)


def read_output(described: Any, shared: torch.Tensor) -> Any:
    """With tensors of its own. A description that makes no sense raises."""
    if "items" in described:
        items = tuple(read_output(one, shared) for one in described["items"])
        return dict(zip(described["keys"], items, strict=True)) if "keys" in described else items
    if "value" in described:
        return described["value"]
    if not isinstance(dtype := vars(torch)[described["dtype"]], torch.dtype):
        raise TypeError(dtype)
    return _view(shared, described["offset"], dtype, described["shape"]).clone()


def _view(shared: torch.Tensor, offset: int, dtype: torch.dtype, shape: Any) -> torch.Tensor:
    return shared[offset : offset + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)
