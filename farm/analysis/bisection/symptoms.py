"""How the bad end differs from the good one, and whether another commit does so too."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from farm.analysis.bisection.narrowing import State
from farm.analysis.regression.comparison import Change
from farm.results.columns import Row
from farm.text.words import cause

Reading = Mapping[str, Change]  # a commit against the good end, by case

MOST_READINGS = 3


class Finding(NamedTuple):
    state: State
    change: Change | None  # that shows it best


def symptoms_in(readings: Sequence[Reading], threshold: float) -> dict[str, Change]:
    """The cases that are broken or slower at the bad end, the worst first."""
    found = {
        case: change
        for case, change in readings[-1].items()
        if _is_broken(change) or _is_slower([reading.get(case) for reading in readings], threshold)
    }
    return dict(sorted(found.items(), key=lambda pair: _badness(pair[1]), reverse=True))


def near_threshold(reading: Reading, threshold: float) -> list[str]:
    """The cases that another reading might show to be slower."""
    return [case for case, change in reading.items() if (_ratio(change) or 0) > 1 + threshold]


def diagnose(symptoms: Reading, readings: Sequence[Reading], threshold: float, better: bool = False) -> Finding | None:
    """Bad if one of the cases is slower or fails as the bad end does. None if it has to be measured again.

    With `better`, the search runs back in time, and a case that was mended is good from its mending on.
    """
    states = {
        case: _state(symptom, [one.get(case) for one in readings], threshold, better)
        for case, symptom in symptoms.items()
    }
    for state in ("bad", "skipped", None, "good"):
        if cases := [case for case, own in states.items() if own == state]:
            changes = filter(None, map(readings[-1].get, cases))
            return Finding(state, max(changes, key=_badness, default=None)) if state else None
    raise ValueError("there are no symptoms")


def made_worse(reading: Reading) -> list[Change]:
    """Of a commit against its neighbour: the cases that broke or are measurably slower, the worst first."""
    worse = (one for one in reading.values() if _is_broken(one) or (one.interval and one.interval[0] > 1))
    return sorted(worse, key=_badness, reverse=True)


def _state(symptom: Change, changes: list[Change | None], threshold: float, better: bool) -> State | None:
    latest, is_last = changes[-1], len(changes) >= MOST_READINGS
    if latest is None or latest.new is None or latest.new["unfrozen"]:
        return "skipped"
    if symptom.new and _is_broken(symptom):
        if not _works(latest.new):
            return "bad" if _failure(latest.new) == _failure(symptom.new) else "skipped"
        if better or (latest.ratio is None and (is_last or (latest.base and _works(latest.base)))):
            return "good"
    if latest.ratio is None or latest.interval is None:
        return None if latest.new["status"] == "ok" and not is_last else "skipped"  # the good end may fail by chance
    if _is_slower(changes, threshold):
        return "bad"
    # A bad end that fails has no ratio to stay clear of.
    is_clear = latest.ratio <= 1 + threshold and latest.interval[1] < (symptom.ratio or 1 + 2 * threshold)
    return "good" if is_clear or is_last else None


def _is_slower(changes: list[Change | None], threshold: float) -> bool:
    """By the gate's verdict, or once enough readings have left that open, by the middle one."""
    if changes[-1] and changes[-1].verdict == "slower" and _ratio(changes[-1]):
        return True
    ratios = [ratio for change in changes if change and (ratio := _ratio(change))]
    return len(ratios) >= MOST_READINGS and statistics.median(ratios) > 1 + threshold


def _ratio(change: Change) -> float | None:
    """Code from the working tree says nothing of a commit."""
    return None if any(row and row["unfrozen"] for row in (change.base, change.new)) else change.ratio


def _is_broken(change: Change) -> bool:
    return change.verdict == "broken" and change.base is not None and _works(change.base)


def _works(row: Row) -> bool:
    return row["status"] in ("ok", "untimed")


def _failure(row: Row) -> tuple[str, str]:
    """Another exception than the bad end's is another fault."""
    return row["status"], cause(row["detail"]).partition(":")[0] if row["status"] == "error" else ""


def _badness(change: Change) -> tuple[bool, float]:
    return _is_broken(change), change.ratio or 0
