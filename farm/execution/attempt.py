"""What is learned about one case as it is measured, and the result that comes of it."""

import statistics
import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from farm.measuring import warning_texts
from farm.measuring.protocol import Checked, Failure, Loaded, Rechecked, Round, Value
from farm.records import Case, Kernel, Result

_SURELY_COMPILED_S = 0.05


@dataclass(eq=False)
class Attempt:
    number: int | None  # in its batch; None if it has no row there
    case: Case
    deaths: int = 0  # of workers that were running it
    started_at: float = field(default_factory=time.time)
    spent_s: float = 0.0
    checked: Checked | None = None
    rechecked: Rechecked | None = None
    timer: str | None = None  # in place of the matrix's, which it cannot have
    rounds: list[Round] = field(default_factory=list)  # of the present pass
    passes: int = 1  # with those whose samples were dropped
    earlier_passes: list[list[Round]] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)  # of a source that times itself
    clocks_mhz: list[int] = field(default_factory=list)
    is_throttled: bool = False
    warnings: list[str] = field(default_factory=list)

    @property
    def samples_us(self) -> list[float]:
        return _samples_of(self.rounds)

    @property
    def host_us(self) -> list[float]:
        return [value for taken in self.rounds for value in taken.host_us]

    @property
    def every_sample_us(self) -> list[float]:
        """Of all passes."""
        return _samples_of(self._every_round)

    @property
    def pass_medians_us(self) -> list[float]:
        return [statistics.median(_samples_of(rounds)) for rounds in (*self.earlier_passes, self.rounds)]

    @property
    def _every_round(self) -> list[Round]:
        return [taken for rounds in (*self.earlier_passes, self.rounds) for taken in rounds]

    @property
    def median_us(self) -> float:
        return statistics.median(self.every_sample_us)

    def add_round(self, taken: Round) -> None:
        self.values += filter(None, [taken.value])
        if any(_clock_of(one) != _clock_of(taken) for one in self._every_round):
            self.earlier_passes, self.rounds = [], []  # samples of two timers do not mix
        self.rounds.append(taken)

    def start_pass(self) -> None:
        self.passes += 1
        self.earlier_passes, self.rounds = [*self.earlier_passes, self.rounds], []

    def without_time(self) -> Result:
        return self._result("ok", None)

    def failed(self, failure: Failure, loaded: Loaded | None) -> Result:
        if self.case.is_tuned and failure.status == "error" and failure.detail.startswith("OutOfResources"):
            # Triton's figures go on a line of their own, so that summaries count these rows together.
            failure = Failure("skipped", f"this config does not fit the card\n{failure.detail}")
        result = self._result(failure.status, loaded)
        if failure.status == "untimed":
            return replace(result, detail=failure.detail)
        is_wrong = failure.status == "wrong"
        return replace(
            result, detail=failure.detail, checked=is_wrong, rel_error=failure.rel_error, stage=failure.stage
        )

    def timed(self, loaded: Loaded) -> Result:
        assert self.checked
        self.earlier_passes, self.rounds = [], self._every_round
        last, samples = self.rounds[-1], self.samples_us
        longest = max(reversed(self.rounds), key=lambda taken: len(taken.samples_us))
        host_us = statistics.median(self.host_us)
        later_call_s = max(host_us, statistics.median(samples)) / 1e6
        peaks = [taken.peak_memory_bytes for taken in self.rounds if taken.peak_memory_bytes is not None]
        compile_s = max(0.0, self.checked.first_call_s - later_call_s)
        if loaded.lacks_compile_hooks and compile_s > _SURELY_COMPILED_S:
            self.warnings.append(warning_texts.NO_COMPILE_HOOKS)
        return replace(
            self._result("ok", loaded),
            samples_us=tuple(samples),
            host_us=round(host_us, 2),
            timer=last.timer,
            cache=last.cache,
            bytes=loaded.bytes.get(self.case.mode),
            flops=loaded.flops.get(self.case.mode),
            peak_memory_bytes=max(peaks, default=None),
            compile_s=None if self.values else round(compile_s, 3),
            kernels=tuple(Kernel(**vars(kernel)) for kernel in longest.kernels),
            sm_clock_mhz=statistics.median_low(self.clocks_mhz) if self.clocks_mhz else None,
            throttled=self.is_throttled if self.clocks_mhz else None,
            waits_for_gpu=any(taken.waits_for_gpu for taken in self.rounds),
        )

    def _result(self, status: str, loaded: Loaded | None) -> Result:
        verdicts = (self.checked, *self.rounds, self.rechecked)
        errors = [one.rel_error for one in verdicts if one and one.rel_error is not None]
        warnings = [*self.warnings, *(warning for taken in self.rounds for warning in taken.warnings)]
        values = sorted(self.values, key=lambda one: one.values[0] or 0) if status == "ok" else []
        middle = values[len(values) // 2] if values else None
        return Result(
            status,
            is_reference=loaded is not None and loaded.reference == self.case.provider,
            checked=bool(self.checked and self.checked.checked),
            rel_error=max(errors, default=None),
            reference=loaded.reference if loaded and self.case.provider in loaded.checked_providers else None,
            unfrozen=tuple(self.checked.unfrozen) if self.checked else (),
            tolerance=loaded.tolerances.get(self.case.provider) if loaded else None,
            warnings=tuple(dict.fromkeys(warnings)) if status in ("ok", "untimed") else (),
            attempts=self.deaths + 1,
            started_at=round(self.started_at, 3),
            values=middle.values if middle else None,
            value_label=middle.label if middle else None,
            calls_us=tuple(map(tuple, middle.calls_us)) if middle else (),
            with_launches_us=middle.with_launches_us if middle else None,
        )


def _clock_of(taken: Round) -> tuple[str, bool]:
    return taken.timer, warning_texts.SLOWER_FROM_OUTSIDE in taken.warnings


def _samples_of(rounds: list[Round]) -> list[float]:
    return [sample for taken in rounds for sample in taken.samples_us]
