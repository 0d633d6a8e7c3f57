"""The private names of torch and Triton that recording and replaying need."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from farm.measuring.compat.import_hooks import when_imported

_Key = torch._C.DispatchKey
_TRACING_MODES = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY)
_NO_DISPATCH: Any = torch._C._disabled_torch_dispatch_impl

Around = Callable[..., Any]  # takes the original function, and then its arguments


class Argument(NamedTuple):
    name: str
    type: str  # as torch spells it: "Optional[Tensor]", "number" for a Scalar
    default: Any  # ... if it has none
    is_keyword_only: bool
    is_written: bool


@functools.cache
def arguments_of(operator: Any) -> tuple[Argument, ...]:
    return tuple(
        Argument(
            one.name,
            str(one.real_type),
            one.default_value if one.has_default_value() else ...,
            one.kwarg_only,
            bool(one.alias_info and one.alias_info.is_write),
        )
        for one in operator._schema.arguments
    )


def base_name(operator: Any) -> str:
    """`add` for `aten.add_.Tensor` and `aten._foreach_add.List` too. Empty unless the operator is ATen's."""
    name = operator.overloadpacket.__name__.removeprefix("_foreach_") if operator.namespace == "aten" else ""
    return name if name.endswith("__") else name.removesuffix("_")


def is_overload(operator: Any) -> bool:
    """As opposed to a higher-order operator, which takes functions."""
    return isinstance(operator, torch._ops.OpOverload)


def is_composite(operator: Any) -> bool:
    """It only calls other operators. A mode sees such a one where autograd is off, as under `inference_mode`."""
    if not torch._C._dispatch_has_kernel(operator.name()):
        return False
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    own = (_Key.CPU, _Key.CUDA, _Key.CompositeExplicitAutograd, _Key.CompositeExplicitAutogradNonFunctional)
    return has(_Key.CompositeImplicitAutograd) and not any(map(has, own))


def call_composite(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return operator._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


def is_tracing() -> bool:
    """Whether operators only pretend to run, for torch.compile or torch.export."""
    return any(map(torch._C._get_dispatch_mode, _TRACING_MODES))


def dispatches_itself(kind: Any) -> bool:
    """As DTensor does, which calls operators on plain tensors in turn."""
    return kind.__torch_dispatch__ is not _NO_DISPATCH and not kind.__module__.startswith("torch._subclasses")


def push_mode(mode: Any) -> None:
    """For this thread. Entering it would also set globals, which threads would undo for each other."""
    torch._C._push_on_torch_dispatch_stack(mode)


def pop_mode() -> None:
    if torch._C._len_torch_dispatch_stack():
        torch._C._pop_torch_dispatch_stack(None)


def without_modes() -> Any:
    return torch._C._DisableTorchDispatch()


def hide_from_compiler(function: Any) -> None:
    """And all that it calls. The public way imports Dynamo, which takes seconds."""
    frames: Any = torch._C._dynamo.eval_frame
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(*[frames._FrameAction.SKIP] * 2))


def wrap(owner: Any, name: str, around: Around) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    hide_from_compiler(wrapped)
    setattr(owner, name, wrapped)


def wrap_compiled_graphs(around: Around) -> None:
    when_imported("torch._inductor.output_code", lambda module: wrap(module.CompiledFxGraph, "__call__", around))


def wrap_compiling(around: Around) -> None:
    """Inductor runs operators to choose among kernels."""
    when_imported("torch._inductor.compile_fx", lambda module: wrap(module, "fx_codegen_and_compile", around))


def wrap_triton(launch: Around, tuning: Around) -> None:
    when_imported("triton.runtime.jit", lambda module: wrap(module.JITFunction, "run", launch))
    when_imported("triton.runtime.interpreter", lambda module: wrap(module.InterpretedFunction, "run", launch))
    when_imported("triton.runtime.autotuner", lambda module: wrap(module.Autotuner, "_bench", tuning))


def bare_kernel(kernel: Any) -> Any:
    """Without `triton.autotune` and `triton.heuristics`. Anything else stays as it is."""
    while hasattr(kernel, "run") and hasattr(getattr(kernel, "fn", None), "run"):
        kernel = kernel.fn
    return kernel


def compiler_errors() -> type[Exception]:
    from torch._dynamo.exc import TorchDynamoException

    return TorchDynamoException
