"""A case's lasting changes, and what else changed at the same place."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from farm.analysis.history.series import Series
from farm.analysis.history.shifts import LASTING, Shift, shifts_in
from farm.analysis.regression.kernels import kernel_changes
from farm.text.words import cause

Kind = Literal["broken", "slower", "fixed", "faster"]

KINDS: tuple[Kind, ...] = ("broken", "slower", "fixed", "faster")  # the worst first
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
        """Whether a slowdown or a failure is gone from the latest runs."""
        if self.kind == "broken":
            return not self.series.failed[-2:].any()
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
        return kernel_changes(self.series.kernels(self.before), self.series.kernels(self.after))


def changes_in(series: Series, threshold: float) -> Iterator[Change]:
    if series.failed.any():
        for shift in shifts_in(series.failed.astype(float), 0.5, 0):  # at 1, the failure itself would count as noise
            yield _change(series, np.arange(len(series.runs)), shift, "broken" if shift.new else "fixed", None, None)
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
    earlier = series.us[-1 - LASTING : -1]
    margin = max(earlier.max() * threshold, 3 * np.ptp(earlier), _LEAST_US)
    return bool(series.failed[-1] or series.us[-1] > earlier.max() + margin)


def _change(
    series: Series, entries: NDArray[np.intp], shift: Shift, kind: Kind, old: float | None, new: float | None
) -> Change:
    before, after = entries[[shift.before, shift.after]].tolist()
    places = entries[shift.plausible.start - 1 : shift.plausible.stop].tolist()
    return Change(series, kind, before, after, old, new, shift.is_gradual, tuple(places))
