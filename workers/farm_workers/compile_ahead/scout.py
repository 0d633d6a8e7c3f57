"""A scout runs cases ahead of the measuring process only to learn which kernels they will need.

It compiles no Triton kernel and leaves out its launch, so it gets through a provider of a hundred kernels at once.
What it computes is therefore wrong, and is thrown away.
"""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from farm.adapters.compiler_pool import MOST_JOBS, CompilerPool, Job, build_extension, compile_kernel
from farm.adapters.extensions import Extension
from farm.api import Skip
from farm.measuring.checking import fused
from farm.measuring.compat import import_hooks, inductor_hooks, triton_hooks
from farm.measuring.compat.triton_hooks import Compilation
from farm.measuring.protocol import Findings
from farm_workers.compile_ahead.stalls import Stall, holds_a_file_lock, is_in_step

_MOST_DISPATCHES_WAITING = 8


class Scout:
    def __init__(self, compiles_graphs: bool) -> None:
        """One that `compiles_graphs` does that itself, while the worker waits."""
        self._compilers = CompilerPool()
        self._seen: set[str] = set()
        self._jobs: list[Job] = []
        self._launches = 0
        self.leaves_kernels_out = False  # not yet, since a module may test its kernels as it is imported
        self._is_guessing = self._lacks_a_choice = False
        self.choices: dict[str, str] = {}  # of the measuring process's autotuners
        if compiles_graphs:
            os.nice(19)
            inductor_hooks.only_fill_cache()
        else:
            os.environ["TORCHDYNAMO_DISABLE"] = "1"
        fused.turn_off()
        triton_hooks.intercept_compiling(self._kernel_for)
        triton_hooks.only_name_candidates()
        triton_hooks.follow_choices(self._choice_for)

    def leave_card_for_imports(self, stall: Stall, wait_for_card: Callable[[], None]) -> None:
        """A library may take ten seconds to import, which the measuring process need not wait for."""
        pid, is_importing = os.getpid(), False

        @contextmanager
        def around_import(_: str) -> Iterator[None]:
            nonlocal is_importing
            if is_importing or not is_in_step(pid):
                yield
                return
            is_importing = True
            try:
                if may_leave := not holds_a_file_lock():
                    wait_for_card()
                    self.dispatch()
                with stall({}) if may_leave else nullcontext():
                    yield
            finally:
                is_importing = False

        import_hooks.around_library_imports(around_import)

    def findings(self) -> Findings:
        """Since this was last called."""
        backlog = self._compilers.backlog()
        # Each dispatch costs a fork for each core, so they are small only while the cores have nothing to do.
        wanted = len(self._compilers.cores) * (4 if backlog else 1)
        is_far_ahead = len(backlog) >= _MOST_DISPATCHES_WAITING
        findings = Findings(self._launches > 0, self._lacks_a_choice, len(self._jobs) >= wanted, is_far_ahead)
        self._launches, self._lacks_a_choice = 0, False
        return findings

    def dispatch(self) -> int:
        jobs, self._jobs = self._jobs, []
        for first in range(0, len(jobs), MOST_JOBS):
            self._compilers.dispatch(jobs[first : first + MOST_JOBS])
        return len(jobs)

    def load_extension(self, extension: Extension) -> Any:
        """A case ends here if it needs one that is not built."""
        self._launches += 1
        if extension.is_built() or not self.leaves_kernels_out:
            return extension.load()
        if (name := str(extension.folder)) not in self._seen:
            self._seen.add(name)
            capability = torch.cuda.get_device_capability() if torch.cuda.is_available() else None
            self._jobs.append(functools.partial(build_extension, extension, capability))
        raise Skip("its extension is not built yet")

    def _choice_for(self, question: str) -> str | None:
        self._is_guessing = question not in self.choices
        return self.choices.get(question)

    def _kernel_for(self, compilation: Compilation) -> object:
        if not self.leaves_kernels_out:
            return compilation.run()
        self._note(compilation)
        return None

    def _note(self, compilation: Compilation) -> None:
        self._launches += 1
        is_a_guess, self._is_guessing = self._is_guessing, False
        if compilation.name in self._seen:
            return
        if is_a_guess:  # the kernel differs in something that is not in the autotuner's key
            self._lacks_a_choice = True
            return
        self._seen.add(compilation.name)
        if compilation.cached() is None:
            self._jobs.append(functools.partial(compile_kernel, compilation))
