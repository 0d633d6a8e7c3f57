"""Compiling in a measuring process. While it waits for a kernel or a library, it lends the worker the idle card."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from farm.adapters.compiler_pool import claim_extension, wait_for_kernel
from farm.adapters.extensions import Extension
from farm.adapters.modules import LOADED_FIRST
from farm.measuring.compat import import_hooks, inductor_hooks, torch_internals, triton_hooks
from farm.measuring.compat.triton_hooks import Compilation

Stall = Callable[[dict[str, str]], AbstractContextManager[Any]]  # takes what autotuners have chosen so far


class Compiling:
    def __init__(
        self,
        stall: Stall,
        pause_for_graphs: Callable[[], None],
        time_candidate_ms: Callable[[Callable[[], object]], list[float]],
    ) -> None:
        self.is_ahead = False  # else Triton is left as it is
        self.yielded_s = 0.0  # spent waiting for the card after a kernel was ready
        self._stall, self._pause_for_graphs = stall, pause_for_graphs
        self.has_stalled = False  # in this run. Until then, an import would start a scout that finds nothing
        self._may_stall = self._watches_imports = False
        self._kernels_loaded = 0
        self._pid = os.getpid()
        self.choices: Callable[[], dict[str, str]] = dict
        self.has_hooks = triton_hooks.intercept_compiling(self._compile)
        if self.has_hooks:
            self.choices = triton_hooks.watch_choices()
            benchmarker = triton_hooks.benchmarker_of(time_candidate_ms)
            triton_hooks.time_candidates_with(lambda: benchmarker if self.is_ahead else None)
        inductor_hooks.before_compiling(self._before_graph)

    def count(self) -> int:
        """Rises whenever Triton or torch.compile makes or loads a kernel."""
        return self._kernels_loaded + torch_internals.frames_compiled()

    @contextmanager
    def stalls_allowed(self) -> Iterator[None]:
        """Never while timing, since a stall lets another process use the card."""
        self._may_stall = True
        try:
            yield
        finally:
            self._may_stall = False

    def load_extension(self, extension: Extension) -> Any:
        if extension.is_built() or not self._can_stall():
            return extension.load()
        with claim_extension(extension) or nullcontext(), self._stalled():  # its lock does the waiting
            return extension.load()

    def _can_stall(self) -> bool:
        return self.is_ahead and self._may_stall and is_in_step(self._pid)

    @contextmanager
    def _stalled(self) -> Iterator[None]:
        if not self._watches_imports:
            import_hooks.around_library_imports(self._around_import)
        self.has_stalled = self._watches_imports = True
        with self._stall(self.choices()):
            self._may_stall = False
            try:
                yield
            finally:
                self._may_stall, ready_at = True, time.perf_counter()
        self.yielded_s += time.perf_counter() - ready_at

    def _around_import(self, name: str) -> AbstractContextManager[None]:
        """The scout will need that library too, and imports it meanwhile. torch imports its parts one by one."""
        is_worth_it = self.has_stalled and name.partition(".")[0] not in LOADED_FIRST and self._can_stall()
        return self._stalled() if is_worth_it and not holds_a_file_lock() else nullcontext()

    def _before_graph(self) -> None:
        if self._can_stall():
            started = time.perf_counter()
            self._pause_for_graphs()
            self.yielded_s += time.perf_counter() - started

    def _compile(self, compilation: Compilation) -> Any:
        self._kernels_loaded += 1
        if not self._can_stall():
            return compilation.run()
        if kernel := compilation.cached():
            return kernel
        with self._stalled():
            with wait_for_kernel(compilation):
                kernel = compilation.run()
            compilation.build_launcher(kernel)
        return kernel


def is_in_step(pid: int) -> bool:
    """Only two threads of that process take turns. Beside any other, the step may be using the card, or be over."""
    # `current_thread` would register autograd's thread for good, and the timers wait longer beside any other.
    is_main = threading.get_ident() == threading.main_thread().ident
    return os.getpid() == pid and (is_main or torch_internals.is_in_backward())


def holds_a_file_lock() -> bool:
    """The other process runs the same code, and would wait for that lock while this one waits for its turn."""
    for descriptor in Path("/proc/self/fdinfo").iterdir():
        with suppress(OSError):  # that of the listing is gone
            if b"\nlock:" in descriptor.read_bytes():
                return True
    return False
