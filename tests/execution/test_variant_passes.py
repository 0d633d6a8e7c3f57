"""How often variants are measured again, on made-up samples with the noise seen on an H100."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from farm.analysis.regression.ratios import Limits, judge, medians_of
from farm.execution import variant_passes
from farm.execution.attempt import Attempt
from farm.measuring.protocol import Round
from farm.records import Case, Measure


def measured(generator, times_us, by_place=0.0, by_sample=0.002, is_thorough=True):
    attempts = [Attempt(0, Case("one", "fwd", variant=str(number))) for number in range(len(times_us))]
    while True:
        for attempt, time_us in zip(attempts, times_us, strict=True):
            here_us = generator.gauss(time_us, by_place * time_us)
            attempt.add_round(Round("gpu", "cold", [generator.gauss(here_us, by_sample * time_us) for _ in range(40)]))
        if not variant_passes.in_doubt(attempts, Measure(), is_thorough):
            return attempts
        for attempt in attempts:
            attempt.start_pass()


@pytest.mark.parametrize(
    ("times_us", "by_sample", "hasty", "thorough"),
    [
        ((100, 100.5), 0.002, 1, 3),
        ((2000, 2010), 0.002, 1, 1),
        ((100, 101.5), 0.002, 5, 30),
        ((100, 110), 0.002, 5, 5),
        ((100, 100), 0.2, 5, 30),
        ((100,), 0.2, 1, 1),
    ],
)
def test_passes_go_on_while_variants_differ_or_are_too_noisy_to_tell(times_us, by_sample, hasty, thorough):
    attempts = [measured(random.Random(0), times_us, 0, by_sample, is_thorough)[0] for is_thorough in (False, True)]
    assert [attempt.passes for attempt in attempts] == [hasty, thorough]


def test_passes_end_although_a_change_of_timer_drops_their_samples():
    attempts = [Attempt(0, Case("one", "fwd", variant=name)) for name in ("base", "new")]
    asked = []
    for timer in ["gpu", "events"] * 3:
        for attempt, time_us in zip(attempts, (100, 110), strict=True):
            attempt.add_round(Round(timer, "cold", [time_us] * 10))
        asked.append(bool(variant_passes.in_doubt(attempts, Measure(), is_thorough=False)))
        for attempt in attempts:
            attempt.start_pass()
    assert asked == [True] * 4 + [False] * 2


def verdicts(time_us, factor, by_place):
    generator = random.Random(0)
    pairs = [measured(generator, (time_us, factor * time_us), by_place, 0.02) for _ in range(200)]
    base, new = (
        medians_of(pa.Table.from_pylist([{"samples_us": a.every_sample_us, "median_us": a.median_us} for a in side]))
        for side in zip(*pairs, strict=True)
    )
    return Counter(judge(base, new, Limits(0.02, 0.005, 0.1)).verdict.tolist())


@pytest.mark.parametrize("time_us", [11, 36])
def test_where_the_tensors_lie_does_not_fail_unchanged_code(time_us):
    assert verdicts(time_us, 1, 0.013) == {"same": 200}


def test_nor_does_it_often_hide_a_slowdown():
    assert verdicts(11, 1.03, 0.013)["same"] <= 10


def test_a_small_slowdown_is_measured_until_it_is_clear():
    assert verdicts(270, 1.03, 0.002)["slower"] >= 198
