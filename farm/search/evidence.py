"""What results tell a search."""

import statistics
from collections.abc import Iterable

import msgspec

from farm.records import Result

Times = dict[str, float | None]  # by config, in any one unit; None where it failed, does not fit or was not checked
Earlier = dict[str, dict[str, Times]]  # by provider and mode


def times_of(results: Iterable[tuple[str, Result, str | None]]) -> Times:
    """Takes each result with its config and its GPU's name. A config that ran in several variants has its best time."""
    every = list(results)
    timed = [one for one in every if one[1].status == "ok" and one[1].samples_us]
    timed = [one for one in timed if one[1].checked] or timed
    # Times from different models can be compared only through the baseline.
    by_baseline = len({gpu for *_, gpu in timed}) > 1 and all(result.baseline_us for _, result, _ in timed)
    times: Times = {config: None for config, *_ in every}
    for config, result, _ in timed:
        time = statistics.median(result.samples_us) / ((by_baseline and result.baseline_us) or 1)
        times[config] = min(time, times[config] or time)
    return times


def ranked(times: Times) -> list[str]:
    """Those that have a time, the fastest first."""
    return [config for _, config in sorted((time, config) for config, time in times.items() if time is not None)]


def decode_earlier(text: str) -> Earlier:
    return msgspec.json.decode(text or "{}", type=Earlier)
