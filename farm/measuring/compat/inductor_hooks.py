"""The private names of Inductor, torch.compile's back end, that compiling its graphs ahead needs."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from farm.measuring.compat.import_hooks import when_imported


class _CannotTime(BaseException):
    """Inductor takes an ordinary exception for a slow choice, and would store the graph without that choice."""


def before_compiling(notice: Callable[[], None]) -> None:
    """Calls `notice` when a graph is not in the cache on disk, before any of its code is generated."""

    def change(module: Any) -> None:
        if generate := getattr(module, "fx_codegen_and_compile", None):

            @functools.wraps(generate)
            def noticed(*args: Any, **kwargs: Any) -> Any:
                notice()
                return generate(*args, **kwargs)

            module.fx_codegen_and_compile = noticed

    when_imported("torch._inductor.compile_fx", change)


def only_fill_cache() -> None:
    """Generated kernels are not launched, and nothing is timed, since a choice made on a busy card would be stored.

    It raises if this version of torch is built otherwise.
    """
    from torch._inductor import config
    from torch._inductor.runtime import benchmarking, triton_heuristics

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise _CannotTime

    def refuse_to_tune() -> None:
        if config.max_autotune or config.max_autotune_gemm:
            refuse()

    config.compile_threads = 1
    _replace(triton_heuristics.CachingAutotuner, "run", lambda *_, **__: None)
    _replace(benchmarking.benchmarker, "benchmark_gpu", refuse)
    before_compiling(refuse_to_tune)


def _replace(owner: object, name: str, function: Callable[..., Any]) -> None:
    getattr(owner, name)
    setattr(owner, name, function)
