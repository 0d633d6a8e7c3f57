"""The private names of torch that checking and timing need."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

GraphPool = Any

_MODULE_INTERNALS = frozenset(vars(torch.nn.Module())) - {"training"}


def synchronize() -> None:
    """The public function spends ten times as long on choosing a device."""
    torch._C._cuda_synchronize()


@contextmanager
def refusing_to_synchronize() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that this is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def import_for_backward() -> None:
    """Imports what a process's first backward pass would, which is all of sympy."""
    with suppress(ImportError):
        import torch.fx.experimental.symbolic_shapes  # noqa: F401


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


@contextmanager
def noticing_backward(notice: Callable[[], None]) -> Iterator[None]:
    """`backward` and `grad` both start the engine by this name."""
    autograd: Any = torch.autograd
    run = autograd._engine_run_backward

    def noticed(*args: Any, **kwargs: Any) -> Any:
        notice()
        return run(*args, **kwargs)

    autograd._engine_run_backward = noticed
    try:
        yield
    finally:
        autograd._engine_run_backward = run


def fp8_product(left: torch.Tensor, right: torch.Tensor) -> Callable[[], torch.Tensor]:
    one = torch.ones((), dtype=torch.float32, device=left.device)
    return lambda: torch._scaled_mm(left, right, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)


def spin(cycles: int) -> None:
    torch.cuda._sleep(cycles)


def free_blocks() -> list[tuple[int, int]]:
    """The address and size of all that the caching allocator could hand out."""
    blocks = (block for segment in _segments((0, 0)) for block in segment["blocks"])
    return [(block["address"], block["size"]) for block in blocks if block["state"] == "inactive"]


def segments_of(pool: GraphPool) -> list[tuple[int, int]]:
    """The address and size of the memory that a CUDA graph owns."""
    return [(segment["address"], segment["total_size"]) for segment in _segments(pool)]


def _segments(pool: GraphPool) -> list[dict[str, Any]]:
    return [one for one in torch.cuda.memory_snapshot() if tuple(one["segment_pool_id"]) == tuple(pool)]


def dense_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The ordinary tensors that hold a tensor's data."""
    tensor = tensor.detach()
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    if flatten := getattr(tensor, "__tensor_flatten__", None):
        return [part for name in flatten()[0] for part in dense_parts(getattr(tensor, name))]
    return [] if tensor.is_meta else [tensor]


def members_of(module: torch.nn.Module) -> dict[str, Any]:
    """Its parameters, buffers, submodules and other attributes, without its hooks."""
    own = {name: value for name, value in vars(module).items() if name not in _MODULE_INTERNALS}
    return {**dict(module._parameters.items()), **dict(module._buffers.items()), **dict(module._modules.items()), **own}


def storage_identity(tensor: torch.Tensor) -> int:
    """Unlike the address, it outlasts a resize."""
    return tensor.untyped_storage()._cdata


def is_sole_owner(tensor: torch.Tensor) -> bool:
    """Whether no other tensor shares its storage."""
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) <= 2  # the other is `storage`


def watch_storage(tensor: torch.Tensor) -> Callable[[], bool]:
    """Returns a way to ask whether its storage is still alive."""
    reference = StorageWeakRef(tensor.untyped_storage())
    return lambda: not reference.expired()


def current_device() -> int:
    """CUDA must have been started."""
    return torch._C._cuda_getDevice()


def is_profiling() -> bool:
    return torch._C._autograd._profiler_enabled()


def current_stream() -> int:
    """Its handle. The public function takes longer than a launch."""
    return torch._C._cuda_getCurrentRawStream(current_device())


@functools.cache
def makes_new_tensors(operator: Any) -> bool:
    if not isinstance(operator, torch._ops.OpOverload) or operator is torch.ops.aten._unsafe_view.default:
        return False
    is_fresh = operator is torch.ops.aten.lift_fresh.default  # how torch.tensor hands its result over
    return is_fresh or all(returned.alias_info is None for returned in operator._schema.returns)


class OperatorMode(TorchDispatchMode):
    """Sees each of torch's operators, also in a backward pass and from C++. torch.compile works as usual under it."""

    supports_higher_order_operators = True

    def on_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def look_inside(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls a custom operator so that the mode also sees the operators that it calls."""
        tensors = [one for one in torch.utils._pytree.tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        keys = torch._C.DispatchKey
        if isinstance(operator, torch._ops.OpOverload) and all(type(one) in _ORDINARY for one in tensors):
            for key in (keys.CUDA if any(one.is_cuda for one in tensors) else keys.CPU, keys.CompositeExplicitAutograd):
                if (
                    tensors
                    and all(one.layout == torch.strided for one in tensors)
                    and operator.has_kernel_for_dispatch_key(key)
                ):
                    with self:
                        return operator._op_dk(key, *args, **kwargs)
        return operator(*args, **kwargs)

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return self.on_operator(operator, args, kwargs or {})

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's way imports all of Dynamo, which takes seconds; the frame is marked below instead


_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_frames: Any = torch._C._dynamo.eval_frame
_frames.set_code_exec_strategy(
    OperatorMode.__torch_dispatch__.__code__, _frames._FrameExecStrategy(*[_frames._FrameAction.SKIP] * 2)
)


def frames_compiled() -> int:
    """By torch.compile, since it was last reset."""
    return sum(getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COMPILE_COUNTER", {}).values())


def reset_compiler() -> None:
    """Else torch.compile goes dynamic at the second shape, and falls back to eager after eight."""
    converter = sys.modules.get("torch._dynamo.convert_frame")
    if converter and getattr(converter, "FRAME_COMPILE_COUNTER", True):  # it takes milliseconds, even when unused
        torch.compiler.reset()
