"""The steps that a worker drives a measuring process through."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from farm.adapters.extensions import guard_builds
from farm.adapters.interface import Adapter, LoadedGroup
from farm.adapters.kinds import adapter_for
from farm.adapters.modules import Location
from farm.adapters.script import Script
from farm.adapters.timed_calls.messages import BESIDE_PLOTS, WHOLE, Stop
from farm.adapters.timed_calls.running import Exchange, ScriptRun
from farm.measuring import devices
from farm.measuring.compat import torch_internals, triton_hooks
from farm.measuring.flags import Flags
from farm.measuring.protocol import Ceiling, Checked, Failure, Findings, Loaded, Rechecked, Round, Versions
from farm_workers.compile_ahead.scout import Scout
from farm_workers.compile_ahead.stalls import Compiling, Stall
from farm_workers.processes.dependencies import Read
from farm_workers.processes.libraries import PRELOADED
from farm_workers.processes.reads import Reads
from farm_workers.processes.reloading import Imports
from farm_workers.processes.script_imports import ImportReport, ScriptImports
from farm_workers.processes.unfrozen import Unfrozen


class Session:
    exchange: Exchange  # for a step that answers several times
    send_reads: Callable[[list[Read]], None]  # before the step's answer

    def __init__(self, stall: Stall = nullcontext, pause_for_graphs: Callable[[], None] = lambda: None) -> None:
        self.device: devices.Device | None = None
        self.frozen_folder: str | None = None
        self.reads: Reads | None = None
        self._stall, self._pause_for_graphs = stall, pause_for_graphs
        self._source: Adapter | None = None
        self._flags = Flags.capture()
        self._group: LoadedGroup | None = None
        self._attribute: str | None = None  # of the last group's benchmark
        self._compiling: Compiling | None = None
        self._scout: Scout | None = None
        self._unfrozen: Unfrozen | None = None
        self._script_imports: ScriptImports | None = None

    def start(self, uuid: str | None) -> Versions:
        self.device = devices.open_device(uuid)
        self.device.check_health()
        return devices.VERSIONS

    def check_health(self) -> None:
        assert self.device
        self._flags.apply()
        self.device.check_health()

    def open(
        self, location: dict[str, Any], attribute: str | None, is_scout: bool, compiles_graphs: bool = False
    ) -> str | None:
        """Imports the one module that this process serves. Returns its hash, if it is an installed one."""
        assert self.device
        self.frozen_folder = location.get("folder")
        if is_scout:
            self._scout = Scout(compiles_graphs)
            guard_builds(self.frozen_folder, self._scout.load_extension)
        else:
            self._compiling = Compiling(self._stall, self._pause_for_graphs, self.device.time_candidate_ms)
            self.reads = Reads(location["module"].partition(".")[0])
            self.reads.note_imported(PRELOADED.files.values())
            guard_builds(self.frozen_folder, self._compiling.load_extension)
            if self.frozen_folder and location.get("repository"):
                self._unfrozen = Unfrozen(location["repository"], self.frozen_folder, location["left_out"])
                self.reads.on_read = self._unfrozen.note_read
        self._location, self._imported, self._first_flags = (
            Location(**location),
            Imports(location["module"]),
            self._flags,
        )
        with self.reads.passed_on(self.send_reads) if self.reads else nullcontext():
            source_hash = self._import(attribute or "")
        if self._scout and not compiles_graphs:
            self._scout.leave_card_for_imports(self._stall, self.device.synchronize)
        return source_hash

    def reopen(self) -> str | None:
        """Imports the module anew, for a later run, and returns what `open` does."""
        self.unload()
        self._source, self._flags = None, self._first_flags
        self._flags.apply()
        if not self._imported.forget_own():
            raise Failure("error", "a package that it has imported has changed", fatal=True)
        if self._compiling:
            self._compiling.has_stalled = False
        if self.reads:
            self.reads.refresh_modules()
        return self._import("")

    def load(
        self,
        attribute: str,
        params: dict[str, Any],
        seed: int,
        compile_ahead: bool = False,
        placement: int = 0,
        providers: Sequence[str] = (),
    ) -> Loaded:
        assert self._source and self.device
        self.unload()
        if attribute != self._attribute:  # what a benchmark sets up once must not lie in the last one's reserve
            self._attribute = attribute
            self.device.release_memory(keep_some=False)
        self.device.shift_allocations(placement)
        if self._compiling:
            self._compiling.is_ahead = compile_ahead
        with self._stalls_allowed():
            self._group = self._source.group(attribute, params, seed, providers)
        lacks_hooks = compile_ahead and not (self._compiling and self._compiling.has_hooks)
        return replace(self._group.describe(), lacks_compile_hooks=lacks_hooks)

    def find_truth(self, mode: str, is_last_try: bool) -> None:
        assert self._group
        with self._stalls_allowed():
            self._group.find_truth(mode, is_last_try)

    def check(self, provider: str, mode: str, config: str, timer: str, cache: str) -> Checked:
        assert self._group and self._compiling
        self._compiling.yielded_s = 0.0
        with self._stalls_allowed():
            checked = self._group.check(provider, mode, config, timer, cache)
        first_call_s = max(0.0, checked.first_call_s - self._compiling.yielded_s)
        return replace(checked, first_call_s=first_call_s, unfrozen=self._unfrozen_files())

    def sample(self, provider: str, mode: str, config: str, count: int, seconds: float) -> Round:
        assert self._group and self._compiling
        return self._group.sample(provider, mode, config, count, seconds, self._compiling.count)

    def recheck(self, provider: str, mode: str, config: str, is_timed: bool) -> Rechecked:
        assert self._group
        with self._stalls_allowed():
            return self._group.recheck(provider, mode, config, is_timed)

    def choices(self) -> dict[str, str]:
        assert self._compiling
        return self._compiling.choices()

    def follow(self, choices: dict[str, str]) -> None:
        """Autotuners that are made from now on launch what another process's chose."""
        triton_hooks.follow_choices(choices.get)

    def profile(
        self,
        attribute: str,
        params: dict[str, Any],
        seed: int,
        provider: str,
        mode: str,
        config: str,
        label: str,
        needs_truth: bool,
    ) -> None:
        """Of a case that another process has checked and timed."""
        self.load(attribute, params, seed, compile_ahead=True, providers=[provider])
        assert self._group
        if needs_truth:
            self._group.find_truth(mode, is_last_try=True)
        self._group.check(provider, mode, config, "wall", "warm")
        self._group.profile(provider, mode, config, label)

    def run_script(self, compile_ahead: bool, **how: Any) -> Stop:
        assert self.device and self._compiling
        self._compiling.is_ahead, self._script_imports = compile_ahead, ScriptImports()
        if self._unfrozen:
            self._unfrozen.follow_copy(how["location"]["folder"])
        return ScriptRun(self.device, self.exchange, self._unfrozen_files).run(**how)

    def describe(self, location: dict[str, Any]) -> str:
        """A script's plots, as its submitter would find them, in JSON."""
        assert self.device
        self._script_imports = ScriptImports()
        self.device.step_aside()
        return json.dumps(adapter_for(Location(**location)).describe(), default=vars)

    def take_import_report(self) -> ImportReport | None:
        """There is one for the first answer after a script has begun."""
        watch, self._script_imports = self._script_imports, None
        if watch is None:
            return None
        with self.reads.paused() if self.reads else nullcontext():
            return watch.report()

    def measure_ceiling(self, dtype: str | None) -> Ceiling | None:
        assert self.device
        self._flags.apply()
        return self.device.measure_ceiling(dtype)

    def unload(self) -> None:
        assert self.device
        self._flags.apply()
        if self._group is not None:
            self._group = None
            torch_internals.reset_compiler()
            self.device.release_memory()

    def rehearse(self, provider: str, mode: str, config: str) -> None:
        assert self._group
        self._group.rehearse(provider, mode, config)

    def findings(self, choices: dict[str, str] | None = None) -> Findings:
        assert self._scout
        self._scout.choices |= choices or {}
        return self._scout.findings()

    def dispatch(self) -> int:
        """Sets compilers to work on what the scout has found, and leaves the card free. Returns how many kernels."""
        assert self._scout and self.device
        count = self._scout.dispatch()
        self.unload()
        self.device.synchronize()
        self.device.release_memory(keep_some=False)
        return count

    def _import(self, attribute: str) -> str | None:
        assert self.device
        self._source = adapter_for(self._location)
        if isinstance(self._source, Script) and attribute not in (WHOLE, BESIDE_PLOTS) and not self._scout:
            self._script_imports = ScriptImports()
        self._source.open(attribute, self.device, is_scout=self._scout is not None)
        if self._scout:
            self._scout.leaves_kernels_out = True
        self._flags = Flags.capture()
        with self.reads.paused() if self.reads else nullcontext():  # it reads files that the benchmark may not need
            return self._source.installed_hash()

    def _unfrozen_files(self) -> list[str]:
        if not (self.reads and self._unfrozen):
            return []
        with self.reads.paused():
            return self._unfrozen.files()

    def _stalls_allowed(self) -> AbstractContextManager[None]:
        return self._compiling.stalls_allowed() if self._compiling else nullcontext()
