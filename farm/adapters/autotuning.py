"""Compiles an autotuner's candidates side by side, for a script's own code, which no scout runs ahead of."""

import functools
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from farm.adapters.compiler_pool import MOST_JOBS, CompilerPool, compile_kernel, wait_for_kernel
from farm.measuring.compat import triton_hooks
from farm.measuring.compat.triton_hooks import Compilation


@contextmanager
def compiling_side_by_side() -> Iterator[None]:
    with triton_hooks.before_tuning(_compile_all):
        yield


def _compile_all(candidates: list[Compilation]) -> None:
    """This process takes part, so it gets there even if the host's spare cores are taken."""
    lacking, compilers = [one for one in candidates if one.cached() is None], CompilerPool()
    if len(lacking) < 2 or not compilers.cores:
        return
    compilers.dispatch([functools.partial(compile_kernel, one) for one in lacking[1:MOST_JOBS]])
    with closing(compilers):  # a fork holds the script's locks and pipes, and `os.wait` would find it
        for compilation in lacking:
            with wait_for_kernel(compilation), suppress(Exception):  # the autotuner will meet the same error
                compilation.run()
