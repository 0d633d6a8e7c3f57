"""Compares two result files, or the variants of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.analysis.regression import comparison
from farm.analysis.regression.ratios import Limits
from farm.analysis.regression.variants import variants_of
from farm.analysis.regression.verdicts import is_run_whole
from farm.results.reading import joined, values_of
from farm.results.selection import Selection, read_selected

_DRIFT_OF_RUNS = 0.02, 0.3  # as a share, and in µs
_DRIFT_OF_VARIANTS = 0.005, 0.1  # less, since they alternate on one card


@dataclass(frozen=True)
class Gate:
    threshold: float
    drift: float | None = None  # None: the usual
    drift_us: float | None = None
    accept_removed: bool = False

    def limits(self, of_variants: bool) -> Limits:
        usual, usual_us = _DRIFT_OF_VARIANTS if of_variants else _DRIFT_OF_RUNS
        drift = usual if self.drift is None else self.drift
        return Limits(self.threshold, drift, usual_us if self.drift_us is None else self.drift_us, self.accept_removed)


def compare_files(
    base: Path, new: Path | None, gate: Gate, across: Sequence[str] = (), selection: Selection | None = None
) -> comparison.Comparison:
    """Raises BadInput if nothing can be compared."""
    sides = read_selected([[path] for path in (base, new) if path is not None], selection or Selection({}))
    tables = [joined([file.table for file in side]) for side in sides]
    # A script's variants run one after the other.
    alternate = new is None and not any(map(is_run_whole, set(values_of(tables[0], "source"))))
    limits = gate.limits(of_variants=alternate)
    if new is not None:
        return comparison.compare(tables[0], tables[1], limits, across)
    (_, first), *later = variants_of(tables[0], base).items()
    return comparison.compare_each(first, dict(later), limits, across)
