"""Runs a script, and records each call that it times. After a crash it runs again, and is given those results."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from msgspec.structs import replace

from farm.adapters.timed_calls.messages import EXITED, CallName, Outcome, Stop, Timing
from farm.errors import Unavailable
from farm.execution.attempt import Attempt
from farm.execution.row_warnings import with_warnings
from farm.host.home import home
from farm.host.secrets import output_without_secrets
from farm.ledger import calls, runs, submission
from farm.ledger.leases import Lease, LeaseLost
from farm.measuring import warning_texts
from farm.measuring.protocol import Checked, Failure, Loaded
from farm.records import ENDED, RETRIED, Call, Case, Environment, Group, Invocation, Result, RunRecord, canonical_json
from farm.sources.workspace import Workspace
from farm_workers.processes.handle import MeasuringProcess, Misfit
from farm_workers.processes.keys import ProcessKey
from farm_workers.processes.pool import Pool
from farm_workers.processes.server_handle import Unhealthy
from farm_workers.service.measurer import Measurer
from farm_workers.service.recording import MAX_DEATHS, after_deaths
from farm_workers.service.state import Stopping, WorkerState

_BETWEEN_CALLS = 4  # times a call's timeout, since imports, builds and checks happen there
_MOST_STRAYS = 3
_LAST_PRINTED = 1000
_NO_REFERENCE = Loaded(None, [], {}, {}, None)
_NOT_REACHED = Result("error", detail="the script ran again, and did not come to this call")
_NOT_COPIED = ". If it exists, it is not in farm's copy; write its whole relative path as one string in the script"
_STRAYS = Failure("error", "its calls differ each time that it runs, so it cannot go on after one that failed")

log = logging.getLogger(__name__)


@dataclass
class _Entry:
    """A case of the script's batch."""

    number: int
    result: Result | None


class _Lost(Exception):
    """The script has ended early, as by a timed call, and can go on if it runs again."""


class ScriptRecorder:
    """For one variant of a leased script. Variants run one after the other, since each may need the whole card."""

    def __init__(
        self, state: WorkerState, measurer: Measurer, pool: Pool, lease: Lease, run: RunRecord, number: int
    ) -> None:
        self._state, self._pool, self._lease, self._run = state, pool, lease, run
        self._group = lease.batch.groups[0]
        self._suite, self._case = run.suites[self._group.suite], self._group.cases[number]
        self._variant = self._suite.variant(self._case.variant)
        self._card, self._sources = measurer.card, measurer.sources
        self._environment: Environment = measurer.environment()
        self._withheld: list[str] = []  # types of error that the script has been seen not to expect
        self._takes_nan = True  # for a call that has no time, until it has failed after one
        self._repeats_calls = False  # that have a time, once it has failed without what they do
        self._met: set[Group] = set()  # since the script last started
        self._workspace = Workspace(home() / "scripts" / state.slot.id, self._variant.source, self._variant.env)
        state.persistently(lambda: self._catch_up(number))

    def record(self) -> None:
        if all(entry.result for entry in (self._own, *self._calls.values())):
            return
        started_at, deaths = round(time.time(), 3), self._lease.deaths.get(self._own.number, 0)
        try:
            result = after_deaths(deaths) if deaths >= MAX_DEATHS else self._run_to_end()
        except (LeaseLost, Stopping, Unhealthy):
            raise
        except Exception as error:  # handing the batch back would fail again for ever
            log.exception("cannot run %s", self._suite.benchmark)
            result = Result("error", detail=f"the worker could not run it: {type(error).__name__}: {error}")
        finally:
            self._workspace.remove()
        for entry in (entry for entry in self._calls.values() if not entry.result):
            self._record(entry, _NOT_REACHED)
        self._record(self._own, replace(result, started_at=started_at))

    def _catch_up(self, own: int) -> None:
        ledger, number = self._lease.ledger, self._lease.number
        self._lease.confirm()
        self._summary = calls.read_summaries(ledger, self._run.id).get(number, calls.CallSummary())
        run = replace(self._run, calls={number: self._summary.count})
        (stored,) = runs.read_batches(ledger, run, range(number, number + 1))
        self._own = _Entry(own, stored.results.get(own))
        self._calls = {
            group: _Entry(at, stored.results.get(at))
            for group, cases in stored.batch.numbered()
            for at, case in cases
            if group.call and case.variant == self._case.variant
        }

    def _run_to_end(self) -> Result:
        failure, strays = None, 0
        while not failure:
            earlier, self._met = set(self._calls), set()
            try:
                failure = self._run_once()
                break
            except _Lost:
                strays += bool(earlier - self._met and self._met - earlier)
                failure = _STRAYS if strays >= _MOST_STRAYS else None
        if not (failure or self._calls):
            failure = _timed_nothing(self._variant.source.invocation)
        output = self._workspace.pack_output()
        self._state.persistently(lambda: submission.add_bundle(self._lease.ledger, self._run.id, output))
        if failure is None:
            return Result(ENDED, output=output.digest)
        return Result(failure.status, detail=self._detail(failure), output=output.digest)

    def _run_once(self) -> Failure | None:
        """Returns what ended the script, unless that was a timed call."""
        measure = self._suite.measure
        try:
            with self._process() as process:
                stop = process.ask(
                    "run_script",
                    Stop,
                    _BETWEEN_CALLS * measure.timeout,
                    location=self._workspace.location,
                    attribute=self._suite.attribute,
                    benchmark=self._suite.benchmark,
                    seed=measure.seed,
                    withheld=self._withheld,
                    takes_nan=self._takes_nan,
                    repeats_calls=self._repeats_calls,
                    log=str(self._workspace.log),
                    compile_ahead=self._card is not None,
                )
                while stop.call:
                    outcome = self._outcome(process, stop.call)
                    stop = process.ask("go_on", Stop, _BETWEEN_CALLS * measure.timeout, outcome=outcome)
        except Misfit:
            raise _Lost from None
        except Failure as failure:
            stop = Stop(failure=failure)
        if stop.failure:
            self._pool.check_health()
        if stop.uncaught and stop.uncaught not in self._withheld:
            self._withheld.append(stop.uncaught)
            raise _Lost
        if stop.failure and stop.skipped_a_call:
            self._repeats_calls = True
            raise _Lost
        if stop.failure and stop.lacked_a_time and self._takes_nan:
            self._takes_nan = False
            raise _Lost
        return stop.failure

    @contextmanager
    def _process(self) -> Iterator[MeasuringProcess]:
        """A new one, alone on the card, with a fresh copy of the script's files."""
        source = self._variant.source
        frozen = self._state.persistently(
            lambda: runs.read_bundle(self._lease.ledger, self._run.id, source.bundle or "")
        )
        try:
            builds = self._sources.hold(self._run.id, frozen.digest)  # extensions outlast the copy
            self._workspace.make(frozen)
        except (OSError, Unavailable) as error:
            raise Unhealthy(f"cannot unpack a run's sources: {error}") from None
        key = ProcessKey.of(self._run.id, self._suite, self._variant, builds)
        self._pool.prepare(key)
        self._begin(self._own)
        process = self._pool.open(key, _BETWEEN_CALLS * self._suite.measure.timeout).process
        try:
            self._pool.end_all(but=key)
            versions = vars(process.versions) if process.versions else {}
            self._environment = replace(self._environment, source_hash=source.bundle, **versions)
            with self._card.in_use() if self._card else nullcontext():
                yield process
        finally:
            process.end()

    def _outcome(self, process: MeasuringProcess, name: CallName) -> Outcome:
        """Has the call timed, unless it has a result."""
        case = Case(name.provider, self._case.mode, variant=self._case.variant)
        call = Call(name.benchmark, name.timer, name.cache)
        group = Group(self._group.suite, canonical_json(name.params), (case,), call=call)
        self._met.add(group)
        entry = self._calls.get(group) or self._add(group, name)
        deaths = self._lease.deaths.get(entry.number, 0)
        if deaths >= MAX_DEATHS and not entry.result:
            self._record(entry, after_deaths(deaths))
        # An error is raised again, since the script may take another way after it.
        if entry.result and (entry.result.status not in ("error", "oom") or deaths >= MAX_DEATHS):
            return Outcome(list(entry.result.samples_us), entry.result.returned)
        self._begin(entry)
        attempt = Attempt(entry.number, case, deaths)
        self._pool.wait_for_scrubbing()
        try:
            timing = process.ask("time", Timing, self._suite.measure.timeout)
        except Failure as failure:
            timing = Timing(failure=failure)
        if timing.failure and timing.failure.fatal:
            process.end()
        if timing.failure and timing.failure.status in RETRIED and not process.is_alive:
            self._pool.check_health()  # the failure is the call's only if the device still works
        if not entry.result:
            self._record(entry, self._result(attempt, timing))
        elif not process.is_alive:
            entry.result = Result("crashed")  # so that it is not tried again
        self._begin(self._own)
        if not process.is_alive:
            raise _Lost
        return Outcome()

    def _result(self, attempt: Attempt, timing: Timing) -> Result:
        attempt.checked = Checked(False, None, timing.first_call_s, unfrozen=timing.unfrozen)
        if timing.failure:
            result = attempt.failed(timing.failure, None)
            return replace(result, detail=self._detail(timing.failure))
        assert timing.taken
        attempt.add_round(timing.taken)
        if self._card:
            reading = self._card.read()
            if clock := reading.clock:
                attempt.clocks_mhz, attempt.is_throttled = [clock.sm_mhz], clock.is_throttled
                attempt.warnings += [warning_texts.HALF_CLOCK] * clock.is_halved
            attempt.warnings += [warning_texts.OTHER_PROCESS] * (reading.is_shared or timing.taken.card_was_busy)
        result = with_warnings(attempt.timed(_NO_REFERENCE), [], self._suite.measure)
        warnings = (warning_texts.NOISY_SCRIPT if one == warning_texts.NOISY else one for one in result.warnings)
        return replace(
            result,
            warnings=tuple(warnings),
            with_launches_us=timing.with_launches_us,
            returned=timing.returned,
            calls_us=tuple(map(tuple, timing.calls_us)),
        )

    def _detail(self, failure: Failure) -> str:
        """A process that dies often says why just before."""
        has_died = failure.status == "crashed" or failure.detail.startswith(EXITED)
        printed = self._workspace.printed()[-_LAST_PRINTED:].strip() if has_died else ""
        headline, newline, rest = self._workspace.as_submitted(failure.detail).partition("\n")
        headline += _NOT_COPIED if headline.startswith("FileNotFoundError") else ""
        return f"{headline}{newline}{rest}" + (f"\nIt last printed:\n{printed}" if printed else "")

    def _add(self, group: Group, name: CallName) -> _Entry:
        entry = self._calls[group] = _Entry(len(self._group.cases) + self._summary.count, None)
        self._summary = self._summary.with_call(name.params)
        self._state.persistently(lambda: self._lease.add_call(self._own.number, entry.number, group, self._summary))
        return entry

    def _begin(self, entry: _Entry) -> None:
        self._state.persistently(lambda: self._lease.begin(entry.number))

    def _record(self, entry: _Entry, result: Result) -> None:
        if result.status in RETRIED:
            cause = output_without_secrets(result.detail or "", self._variant).partition("\n")[0]
            log.info("%s %s: %s", result.status, self._suite.benchmark, cause)
        entry.result = result
        self._state.persistently(lambda: self._lease.post_result(entry.number, result, self._environment))


def _timed_nothing(invocation: Invocation | None) -> Failure:
    advice = "If it times with a function of its own, name that with --timed-by MODULE:FUNCTION."
    if invocation and invocation.timed_by:
        advice = f"Nor did it call {' or '.join(invocation.timed_by)}; name the module as the script imports it."
    lacking = "do_bench, do_bench_cudagraph or a Timer"
    return Failure("error", f"it ended without calling {lacking}; what it printed may say why. {advice}")
