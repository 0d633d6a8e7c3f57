"""The comparison of two tables of results, as a pure function."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from farm.analysis.bottlenecks import counter_changes
from farm.analysis.regression import script_lines
from farm.analysis.regression.kernels import kernel_changes, kernels_of, profiled_kernels
from farm.analysis.regression.matching import match
from farm.analysis.regression.namesakes import doubtful_names
from farm.analysis.regression.ratios import Limits, judge, medians_of
from farm.analysis.regression.setups import setup_changes
from farm.analysis.regression.verdicts import DOUBTFUL, FAILING, VERDICTS, objection, without_times
from farm.analysis.sections import COLUMNS
from farm.analysis.tuning import is_timed
from farm.errors import BadInput, ExitCode
from farm.results.columns import Row
from farm.results.reading import parameter_order, rows_of
from farm.text.words import some_of

_COLUMNS = [*(name for name in COLUMNS if name not in ("warnings", "baseline")), "median_us"]
_COLUMNS += ["source_hash", "unfrozen", "tolerance", "source", *script_lines.COLUMNS]
_SURROUNDINGS = {
    "gpu_name": "GPU",
    "gpu_uuid": "card",
    "timer": "timer",
    "cache": "cache",
    "driver_version": "driver",
    "cuda_version": "CUDA",
    "torch_version": "torch",
    "triton_version": "Triton",
    "git_commit": "commit",
}


@dataclass(slots=True)
class Change:
    """What became of one case."""

    row: Row  # the new one, if there is one
    base: Row | None
    new: Row | None
    verdict: str = ""
    notes: Sequence[str] = ()
    base_us: float | None = None
    new_us: float | None = None
    ratio: float | None = None  # the new time over the base's
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    limits: Limits
    order: list[str]  # of the parameters
    surroundings: list[str]  # what else differs between the two sides

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(change.verdict for change in self.changes)

    @property
    def geometric_mean(self) -> float | None:
        logs = [math.log(change.ratio) for change in self.changes if change.ratio]
        return math.exp(math.fsum(logs) / len(logs)) if logs else None

    @property
    def exit_code(self) -> ExitCode:
        if any(self.counts[verdict] for verdict in FAILING):
            return ExitCode.CASE_FAILED
        return ExitCode.INCONCLUSIVE if any(self.counts[verdict] for verdict in DOUBTFUL) else ExitCode.FINE


def compare(base: pa.Table, new: pa.Table, limits: Limits, across: Collection[str] = ()) -> Comparison:
    """Takes tables as `farm.read` gives them, or rows of such. Raises BadInput if nothing can be compared."""
    return compare_each(base, {"": new}, limits, across)


def compare_each(
    base: pa.Table, others: Mapping[str, pa.Table], limits: Limits, across: Collection[str] = ()
) -> Comparison:
    """Each of the named others against the same base."""
    changes: list[Change] = []
    clashes: dict[str, str] = {}
    surroundings: list[str] = []
    for name, new in others.items():
        changes += _changes(base, new, limits, across, clashes)
        surroundings += [f"{words} ({name})" if len(others) > 1 else words for words in _surroundings(base, new)]
    if not any(
        change.interval or change.verdict in ("broken", "unchecked", "inconclusive", "fixed") for change in changes
    ):
        raise BadInput(_why_nothing(changes, clashes))
    order = parameter_order([*others.values(), base])
    return Comparison(changes, limits, order, surroundings)


def _changes(
    base: pa.Table, new: pa.Table, limits: Limits, across: Collection[str], clashes: dict[str, str]
) -> list[Change]:
    """Adds to `clashes` the settings that forbade a comparison."""
    before, after = rows_of(base, _COLUMNS), rows_of(new, _COLUMNS)
    changes, timed, olds, news, lines = [], [], [], [], []
    for i, j, clashing in match(before, after, across):
        old, now = None if i is None else before[i], None if j is None else after[j]
        change = Change(now or old or {}, old, now)
        changes.append(change)
        if old and now and not clashing and old["status"] == now["status"] == "ok" and script_lines.applies(old, now):
            lines.append(change)
        if i is not None and j is not None and not clashing and is_timed(before[i]) and is_timed(after[j]):
            timed.append(change)
            olds.append(i)
            news.append(j)
            continue
        change.verdict, change.notes = without_times(old, now, clashing, limits.accepts_removed)
        change.base_us, change.new_us = (row["median_us"] if row else None for row in (old, now))
        clashes.update(zip(clashing, change.notes, strict=False) if change.verdict == "incomparable" else ())
    if timed:
        _judge(timed, base, olds, new, news, limits)
    for change in lines:
        _judge_line(change, limits)
    doubts = doubtful_names([(change.base, change.new) for change in changes])
    for at, change in enumerate(changes):
        if found := objection(change.base, change.new) or doubts.get(at):
            change.verdict = min(change.verdict, found[0], key=VERDICTS.index)
            change.notes = (*change.notes, *found[1])
    return changes


def _judge(
    timed: list[Change], base: pa.Table, olds: list[int], new: pa.Table, news: list[int], limits: Limits
) -> None:
    before, after = medians_of(base).take(olds), medians_of(new).take(news)
    judged = judge(before, after, limits)
    columns = (judged.verdict, before.us, after.us, judged.ratio, judged.low, judged.high)
    old_kernels, new_kernels = kernels_of(base), kernels_of(new)
    old_profiled, new_profiled = profiled_kernels(base), profiled_kernels(new)
    for change, i, j, values in zip(timed, olds, news, zip(*(c.tolist() for c in columns), strict=True), strict=True):
        change.verdict, change.base_us, change.new_us, change.ratio = values[:4]
        change.interval = values[4:]
        if change.ratio == 1 and change.base == change.new:  # one measurement, however noisy, equals itself
            change.verdict = "same"
        if old_kernels[i] != new_kernels[j]:
            change.notes = kernel_changes(old_kernels[i], new_kernels[j])
        if i in old_profiled and j in new_profiled:
            change.notes = (*change.notes, *counter_changes(old_profiled[i], new_profiled[j]))


def _judge_line(change: Change, limits: Limits) -> None:
    """Timed calls decide where they can, unless the line's value is plainly worse. A value alone is too rough to
    pass a line whose base has times."""
    assert change.base and change.new
    calls, value = (by(change.base, change.new, limits) for by in (script_lines.by_calls, script_lines.by_value))
    has_times = bool(calls or change.interval)
    is_worse = value and value.verdict == "slower" and (calls or change).verdict != "slower"
    had_times = is_timed(change.base) or change.base["calls_us"]
    if found := value if is_worse or not (has_times or had_times) else calls:
        change.verdict, change.ratio, change.interval = found.verdict, found.ratio, found.interval
        change.notes = (*(change.notes if has_times and not calls else ()), *found.notes)
        change.base_us, change.new_us = found.base_us, found.new_us
    if has_times and (doubt := script_lines.doubt_of_calls(change.base, change.new)):
        change.verdict = min(change.verdict, "inconclusive", key=VERDICTS.index)
        change.notes = (*change.notes, doubt)


def _why_nothing(changes: list[Change], clashes: dict[str, str]) -> str:
    if clashes:
        flags = " ".join(f"--across {name}" for name in clashes)
        return f"nothing is comparable ({'; '.join(clashes.values())}). To compare them anyway, add {flags}"
    if any(change.base and change.new for change in changes):
        return "nothing is comparable: no case is timed on both sides"
    return "nothing matches: the two sides share no benchmark, parameters, provider and mode"


def _surroundings(base: pa.Table, new: pa.Table) -> list[str]:
    differences = []
    for column, name in _SURROUNDINGS.items():
        before, after = (sorted(table[column].drop_null().unique().to_pylist()) for table in (base, new))
        if before and after and before != after:
            if column in ("gpu_uuid", "git_commit"):
                before, after = (
                    [text[:12] + "-dirty" * text.endswith("-dirty") for text in s] for s in (before, after)
                )
            differences.append(f"{name}: {some_of(before)} → {some_of(after)}")
    return differences + setup_changes(base, new)
