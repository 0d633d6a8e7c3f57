"""Calls timed cases once more under Nsight Compute, many in one process, and adds the counters to their results."""

import json
import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from types import NoneType

from msgspec.structs import replace

from farm.adapters.candidates.manifest import Manifest
from farm.errors import BadInput
from farm.ledger import submission
from farm.ledger.connection import Ledger
from farm.measuring.cuda.scrubbing import AFTER_A_PROCESS_S
from farm.measuring.protocol import Failure
from farm.profiling import ncu
from farm.profiling.counters import with_counters
from farm.profiling.ncu import Launch, NoCounters
from farm.records import Case, Group, Result, Suite
from farm.sources.bundle import pack
from farm.text.words import cause
from farm_workers.processes.keys import ProcessKey
from farm_workers.processes.pool import Pool
from farm_workers.processes.server_handle import Unhealthy
from farm_workers.service.host_sources import HostSources
from farm_workers.service.state import WorkerState

_MOST_LAUNCHES = 200  # of one call, since ncu replays each a dozen times or more
_MISSING = "counters are missing: "
_ON_A_CPU = "they need a GPU"
_OF_A_SCRIPT = "only `farm repro --under ncu` can profile a script"
_TOO_MANY = f"it makes over {_MOST_LAUNCHES} launches; `farm repro --under ncu` can profile some of them"
_OTHER_KERNELS = "under ncu it did not launch these kernels as it did when it was timed; keep its choice of them fixed"

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Timed:
    """A case whose result is still to be recorded."""

    suite: Suite
    group: Group
    case: Case
    result: Result
    choices: dict[str, str]  # of the autotuners in the process that timed it

    def go_without(self, why: str) -> None:
        self.result = replace(self.result, warnings=(*self.result.warnings, _MISSING + why))


class Profiler:
    def __init__(self, ledger: Ledger, state: WorkerState, pool: Pool, sources: HostSources) -> None:
        self._ledger, self._state, self._pool, self._sources = ledger, state, pool, sources

    def add_counters(self, run_id: str, cases: Sequence[Timed]) -> None:
        """Whatever goes wrong, a result keeps its time."""
        program, by_process = ncu.find(), defaultdict[tuple[ProcessKey, str, bool], list[Timed]](list)
        for one in cases:
            if self._state.slot.gpu is None or program is None:
                one.go_without(ncu.NOT_INSTALLED if self._state.slot.gpu else _ON_A_CPU)
            elif not one.suite.can_be_profiled:
                one.go_without(_OF_A_SCRIPT)
            elif sum(kernel.launches for kernel in one.result.kernels) > _MOST_LAUNCHES:
                one.go_without(_TOO_MANY)
            elif _is_confined(one, key := self._sources.key_of(run_id, one.suite, one.suite.variant(one.case.variant))):
                one.go_without(ncu.CONFINED)
            else:
                by_process[key, one.suite.measure.cache, one.suite.keeps_profile].append(one)
        for (key, *_), some in by_process.items():
            assert program
            self._pool.unload()
            with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
                self._profile(program, key, some, Path(scratch, "profile.ncu-rep"))
            time.sleep(AFTER_A_PROCESS_S)

    def _profile(self, program: str, key: ProcessKey, cases: list[Timed], report: Path) -> None:
        suite = cases[0].suite
        failures = self._call_each(ncu.wrapper(program, report, suite.measure.cache, suite.keeps_profile), key, cases)
        try:
            launches = ncu.read(program, report)
        except NoCounters as problem:
            launches, failures = {}, dict.fromkeys(cases, str(problem))
        stored = self._store(key.run, report) if suite.keeps_profile and launches else None
        for number, one in enumerate(cases):
            if number in launches:
                _add(one, launches[number], stored)
            else:
                one.go_without(ncu.complaint(report) or failures.get(one) or "ncu saw no kernel of its call")

    def _call_each(self, wrapper: list[str], key: ProcessKey, cases: list[Timed]) -> dict[Timed, str]:
        """Returns why some failed. ncu has finished its report by then."""
        failures: dict[Timed, str] = {}
        choices = {question: choice for one in cases for question, choice in one.choices.items()}
        with closing(Pool(self._state.slot.gpu, self._state.interrupt, wrapper, choices)) as pool:
            for number, one in enumerate(cases):
                try:
                    _call(pool, key, one, ncu.label_of(number))
                except Failure as failure:
                    log.info("cannot profile %s %s: %s", one.case.provider, one.group.params, failure.detail)
                    failures[one] = f"under ncu, {cause(failure.detail)}"
                except Unhealthy as problem:
                    return failures | dict.fromkeys(cases[number:], f"under ncu, {problem}")
        return failures

    def _store(self, run_id: str, report: Path) -> str | None:
        try:
            bundle = pack({report.name: report.read_bytes()})
        except BadInput:  # it is too large, which `farm profile` says when it finds none
            return None
        self._state.persistently(lambda: submission.add_bundle(self._ledger, run_id, bundle))
        return bundle.digest


def with_counters_of(earlier: Result, result: Result) -> Result:
    """For a finalist, which is timed again but profiled once."""
    known = {(one.name, one.launches, one.registers): one.counters for one in earlier.kernels}
    kernels = tuple(replace(one, counters=known.get((one.name, one.launches, one.registers))) for one in result.kernels)
    warnings = (*result.warnings, *(one for one in earlier.warnings if one.startswith(_MISSING)))
    return replace(result, kernels=kernels, warnings=warnings, output=earlier.output)


def _is_confined(one: Timed, key: ProcessKey) -> bool:
    if not one.suite.is_contest:
        return False
    manifest = Manifest.read(key.folder or "")
    return manifest.rules.is_confined and one.case.provider in manifest.problems[one.suite.attribute].candidates


def _call(pool: Pool, key: ProcessKey, one: Timed, label: str) -> None:
    suite, case = one.suite, one.case
    pool.open(key, suite.measure.timeout).process.ask(
        "profile",
        NoneType,
        suite.measure.timeout,
        attribute=suite.attribute,
        params=json.loads(one.group.params),
        seed=suite.measure.seed,
        provider=case.provider,
        mode=case.mode,
        config=case.config,
        label=label,
        needs_truth=suite.is_contest,
    )


def _add(one: Timed, launches: list[Launch], stored: str | None) -> None:
    kernels = with_counters(one.result.kernels, launches)
    one.result = replace(one.result, kernels=kernels, output=stored)
    launched = [kernel for kernel in kernels if kernel.registers is not None]  # the rest are copies
    if not launched or any(kernel.counters is None for kernel in launched):
        one.go_without(_OTHER_KERNELS)
