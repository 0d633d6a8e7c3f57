"""A case's lasting changes, and what else changed at the same place."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from farm.analysis.history.absences import ABSENT
from farm.analysis.history.series import Series
from farm.analysis.history.shifts import LASTING, LASTING_AT_AN_END, Shift, shifts_in
from farm.analysis.regression.kernels import kernel_changes
from farm.text.words import cause

Kind = Literal["broken", "unchecked", "missing", "slower", "fixed", "faster", "removed"]

WORSE: tuple[Kind, ...] = ("broken", "unchecked", "missing", "slower")
KINDS: tuple[Kind, ...] = (*WORSE, "fixed", "faster", "removed")  # the worst first
_LEAST_US = 0.1  # a few ticks of the GPU's timer
_USUAL_NOISE, _USUAL_WALL_NOISE = 0.005, 0.04
_SURROUNDINGS = {
    "torch_version": "torch",
    "triton_version": "Triton",
    "cuda_version": "CUDA",
    "driver_version": "driver",
    "gpu_uuid": "card",
    "python_version": "Python",
    "farm_version": "farm",
    "timer": "timer",
    "cache": "cache",
}


@dataclass(frozen=True)
class Change:
    series: Series
    kind: Kind
    before: int  # the last of the series' entries at the old level
    after: int  # the first at the new one. Unless it is gradual, that is the next with a time or a failure
    before_us: float | None  # the levels, which a failure has not
    after_us: float | None
    is_gradual: bool
    places: tuple[int, ...]  # the entries that it could lie between, given the noise

    @property
    def ratio(self) -> float | None:
        return self.after_us / self.before_us if self.before_us and self.after_us else None

    @property
    def before_run(self) -> int:
        """A place in `History.runs`."""
        return int(self.series.runs[self.before])

    @property
    def after_run(self) -> int:
        return int(self.series.runs[self.after])

    @property
    def before_commit(self) -> str | None:
        return self.series.context(self.before)["git_commit"]

    @property
    def after_commit(self) -> str | None:
        return self.series.context(self.after)["git_commit"]

    @property
    def has_same_code(self) -> bool:
        old, new = (self.series.context(at)["source_hash"] for at in (self.before, self.after))
        return old is not None and old == new

    @property
    def is_undone(self) -> bool:
        """Whether the latest runs are as they were before a change for the worse."""
        if self.kind == "broken":
            return not self.series.failed[: self.series.measured][-2:].any()
        if self.kind == "unchecked":
            return bool(self.series.checked[~np.isnan(self.series.checked)][-2:].all())
        if self.kind != "slower" or not (self.before_us and self.after_us):
            return False
        latest = self.series.us[self.series.timed[-2:]]
        return bool(latest.max() < self.before_us * (self.after_us / self.before_us) ** 0.25)

    def surroundings(self) -> list[str]:
        """The versions and the like that changed with it. Cards that take turns from night to night did not."""
        series = self.series
        olds = [series.context(at) for at in range(max(self.before + 1 - LASTING, 0), self.before + 1)]
        news = [series.context(at) for at in range(self.after, min(self.after + LASTING, len(series.runs)))]
        found = []
        for column, name in _SURROUNDINGS.items():
            old, new = olds[-1][column], news[0][column]
            if not old or not new or old == new:
                continue
            if column != "gpu_uuid":
                found.append(f"{name}: {old} → {new}")
            elif {one[column] for one in olds}.isdisjoint(one[column] for one in news):
                found.append(f"{name}: {old[:12]} → {new[:12]}")
        return found

    def notes(self) -> tuple[str, ...]:
        """What changed in its kernels, or how it fails."""
        if self.kind in ("broken", "fixed"):
            failure = self.series.context(self.after if self.kind == "broken" else self.before)
            return (f"{failure['status']}: {cause(failure['detail'])}".removesuffix(": "),)
        if self.kind in ("missing", "removed"):
            lapse = self.series.context(-1)
            if lapse["status"] == ABSENT:
                hint = "; `farm history --accept-removed` accepts that" * (self.kind == "missing")
                return (f"absent: the runs have no row for it{hint}",)
            if lapse["status"] == "ok":
                return ("it has no time",)
            return (f"{lapse['status']}: {cause(lapse['detail'])}".removesuffix(": "),)
        kernels = kernel_changes(self.series.kernels(self.before), self.series.kernels(self.after))
        is_unchecked = self.series.checked[self.after] == 0 and (self.series.checked[: self.after] == 1).any()
        return ("its answer is no longer checked", *kernels) if is_unchecked else kernels


def changes_in(series: Series, threshold: float, accept_removed: bool = False) -> Iterator[Change]:
    if series.failed.any():
        for shift in _flips(series.failed[: series.measured]):
            yield _change(series, np.arange(series.measured), shift, "broken" if shift.new else "fixed", None, None)
    if (start := lapse_start(series)) is not None and len(series.runs) - start >= LASTING_AT_AN_END:
        kind: Kind = "removed" if accept_removed and series.context(-1)["status"] == ABSENT else "missing"
        yield Change(series, kind, start - 1, start, None, None, False, (start - 1, start))
    moves = list(_moves(series, threshold))
    for change in _losses_of_checking(series):
        # Time that is saved as the checking ends may be work that is no longer done.
        if gain := next((one for one in moves if one.kind == "faster" and change.after in one.places[1:]), None):
            moves.remove(gain)
        yield replace(change, before_us=gain.before_us, after_us=gain.after_us) if gain else change
    yield from moves
    if (slow := _slow_beside_a_failure(series, threshold)) and all(one.after < slow.before for one in moves):
        yield slow


def lapse_start(series: Series) -> int | None:
    """Where a case that used to work starts to be absent, skipped or untimed, if it is so to the end."""
    if series.failed[-1] or not np.isnan(series.us[-1]):
        return None
    start, worked = series.measured, ~series.failed[: series.measured]
    if len(timed := series.timed):
        start, worked = max(timed[-1], *np.flatnonzero(series.failed), 0) + 1, ~np.isnan(series.us)
    return int(start) if start < len(series.runs) and worked.sum() >= LASTING_AT_AN_END else None


def _flips(flags: NDArray[np.bool_]) -> list[Shift]:
    return shifts_in(flags.astype(float), 0.5, 0)  # at 1, the flip itself would count as noise


def _losses_of_checking(series: Series) -> Iterator[Change]:
    if (series.checked == 0).any() and (series.checked == 1).any():
        known = np.flatnonzero(~np.isnan(series.checked))
        for shift in _flips(series.checked[known] == 0):
            if shift.new > shift.old:
                yield _change(series, known, shift, "unchecked", None, None)


def _moves(series: Series, threshold: float) -> Iterator[Change]:
    if not len(timed := series.timed):
        return
    us = series.us[timed]
    usual = _USUAL_WALL_NOISE if series.context(timed[-1])["timer"] == "wall" else _USUAL_NOISE
    for shift in shifts_in(np.log(us), math.log1p(threshold), usual):
        old, new = math.exp(shift.old), math.exp(shift.new)
        if abs(new - old) >= _LEAST_US:
            yield _change(series, timed, shift, "slower" if new > old else "faster", old, new)


def is_off_in_latest_run(series: Series, threshold: float) -> bool:
    """Whether its last entry alone fails, or is clearly slower than any of the few before it."""
    if len(series.runs) <= LASTING or series.failed[-1 - LASTING : -1].any():
        return False
    return bool(series.failed[-1] or _is_clearly_slower(series.us[-1], series.us[-1 - LASTING : -1], threshold))


def _slow_beside_a_failure(series: Series, threshold: float) -> Change | None:
    """One slow run and one that fails are two bad runs too, if they are the latest."""
    if (
        not series.failed[-2:].any()
        or len(timed := series.timed) <= LASTING_AT_AN_END
        or timed[-1] < len(series.runs) - 2
    ):
        return None
    earlier, (before, after) = series.us[timed[-1 - LASTING : -1]], timed[-2:].tolist()
    if not _is_clearly_slower(series.us[after], earlier, threshold):
        return None
    levels = float(np.median(earlier)), float(series.us[after])
    return Change(series, "slower", before, after, *levels, False, (before, after))


def _is_clearly_slower(us: float, earlier: NDArray[np.float64], threshold: float) -> bool:
    return bool(us > earlier.max() + max(earlier.max() * threshold, 3 * np.ptp(earlier), _LEAST_US))


def _change(
    series: Series, entries: NDArray[np.intp], shift: Shift, kind: Kind, old: float | None, new: float | None
) -> Change:
    before, after = entries[[shift.before, shift.after]].tolist()
    places = entries[shift.plausible.start - 1 : shift.plausible.stop].tolist()
    return Change(series, kind, before, after, old, new, shift.is_gradual, tuple(places))
