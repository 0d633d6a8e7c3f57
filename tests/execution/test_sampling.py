"""When sampling stops, what the records mean, and what is said about a row."""

import random
import statistics
import time

import pytest

from farm.execution import sampling
from farm.execution.attempt import Attempt
from farm.execution.row_warnings import with_ceilings, with_warnings
from farm.measuring import warning_texts
from farm.measuring.cuda.cupti import Record
from farm.measuring.cuda.scrubbing import Scrubbing
from farm.measuring.protocol import Ceiling, KernelTime, Round
from farm.measuring.timing.timeline import MARK, between_marks, kernel_times
from farm.records import Case, Kernel, Measure, Result
from farm.results.rows import HOST_WARNING, add_host_warnings
from sites import by_provider, with_eight_gpus


def sample_alone(generator, time_us, spread, measure):
    attempt = Attempt(0, Case("one", "fwd"), 0)
    while True:
        count = min(sampling.next_round(attempt, measure), max(1, int(sampling.ROUND_S * 1e6 / time_us)))
        attempt.add_round(
            Round("gpu", "cold", [generator.gauss(time_us, spread * time_us) for _ in range(count)], [10.0] * count)
        )
        if sampling.is_at_limit(attempt, measure) or sampling.is_settled(attempt, measure):
            return attempt.samples_us


@pytest.mark.parametrize(
    ("time_us", "spread", "measure", "count"),
    [
        (100, 0, Measure(), 12),
        (100, 0.2, Measure(), 40),
        (100, 0.2, Measure(max_samples=33), 33),
        (100, 0.02, Measure(precision=0.2), 12),
        (100, 0, Measure(min_samples=15), 20),
        (100, 0, Measure(min_samples=35), 35),
        (100, 0, Measure(min_samples=1, max_samples=1), 1),
        (1e6, 0.2, Measure(), 3),
        (1e6, 0.2, Measure(min_samples=10), 10),
        (1e4, 0.2, Measure(max_time=0.01), 5),
    ],
)
def test_sampling_stops_at_the_precision_or_a_limit(time_us, spread, measure, count):
    generator = random.Random(0)
    assert len(sample_alone(generator, time_us, spread, measure)) == count


@pytest.mark.parametrize(("last_round", "is_settled"), [([100, 100], False), ([100, 116], True), ([115, 117], True)])
def test_sampling_goes_on_if_the_last_round_contradicts_the_first(last_round, is_settled):
    attempt = Attempt(0, Case("one", "fwd"))
    for samples in ([116] * 10, last_round):
        attempt.add_round(Round("gpu", "cold", samples))
    assert sampling.is_settled(attempt, Measure()) == is_settled
    assert sampling.next_round(attempt, Measure()) == (2 if is_settled else 10)


@pytest.mark.parametrize(("half_width", "count"), [(0.55, 10), (1, 18), (3, 30)])
def test_the_second_round_is_as_long_as_the_first_shows_to_be_needed(half_width, count):
    attempt = Attempt(0, Case("one", "fwd"))
    attempt.add_round(Round("gpu", "cold", [100 - half_width] * 4 + [100] * 2 + [100 + half_width] * 4))
    assert sampling.next_round(attempt, Measure()) == pytest.approx(count, abs=1)


def test_a_median_called_precise_nearly_always_is():
    generator = random.Random(0)
    medians = [statistics.median(sample_alone(generator, 100, 0.01, Measure())) for _ in range(400)]
    assert statistics.fmean(abs(median - 100) <= 0.5 for median in medians) > 0.9


def call(first_launch, opened_at, *spans):
    work = [Record(first_launch + 1 + at, start, end, "work", 32, 1024) for at, (start, end) in enumerate(spans)]
    return [Record(first_launch, 1, opened_at, MARK), *work, Record(first_launch + 9, 10**6, 10**6 + 1, MARK)]


def test_a_sample_runs_from_first_start_to_last_end_between_the_marks():
    between = Record(15, 5, 6, "restoring the inputs")
    records = [*call(0, 50_000, (51_000, 53_000), (56_000, 57_000)), between, *call(20, 50_000, (49_000, 60_000))]
    works = between_marks(records, 2)
    assert [(work.time_us, work.has_escaped) for work in works] == [(6, False), (11, False)]
    assert kernel_times(works[:1]) == [KernelTime("work", 3, 2, 32, 1024)]


def test_the_hold_is_not_counted_against_a_stream_that_did_not_wait():
    (work,) = between_marks(call(0, 500_000, (1_000, 4_000), (2_000, 3_000), (501_000, 503_000)), 1)
    assert (work.time_us, work.has_escaped) == (5, True)


@pytest.mark.parametrize("records", [[], call(0, 9, (10, 11))[:-1], call(0, 9, (0, 0))])
def test_records_that_are_not_whole_give_no_samples(records):
    assert between_marks(records, 1) is None


def timed(median_us=100.0, **facts):
    usual = {"samples_us": (median_us,) * 20, "host_us": 20, "timer": "gpu", "checked": True, "sm_clock_mhz": 1900}
    return Result("ok", **usual | facts)


NOISY = {"samples_us": (95.0, 105.0) * 10}
WAITS = {"waits_for_gpu": True, "kernels": (Kernel("work", 40.0, 2),)}


@pytest.mark.parametrize(
    ("facts", "rivals", "expected"),
    [
        ({}, [], []),
        (NOISY, [], [warning_texts.NOISY]),
        (NOISY, [timed(101)], [warning_texts.NOISY]),
        (NOISY, [timed(99)], [warning_texts.NOISY]),
        (NOISY, [timed(104)], []),
        (NOISY, [timed(99), timed(60)], []),
        (NOISY, [timed(300)], []),
        ({"samples_us": (80.0, 120.0) * 10}, [timed(300)], [warning_texts.NOISY]),
        ({"samples_us": (1.0, 1.064) * 10, "host_us": 1}, [], []),
        ({"host_us": 200}, [], []),
        ({"host_us": 200}, [timed(120)], [HOST_WARNING]),
        ({"host_us": 200}, [timed(120, host_us=190)], []),
        ({"host_us": 200}, [timed(120), timed(90)], []),
        ({"host_us": 200}, [timed(120), timed(90, checked=False)], [HOST_WARNING]),
        ({"host_us": 200, "timer": "graph"}, [timed(120)], []),
        ({"throttled": True}, [timed(110, throttled=True)], []),
        ({}, [timed(110, throttled=True, sm_clock_mhz=1500)], [warning_texts.THROTTLED]),
        (WAITS, [timed(60)], [warning_texts.WAITS_FOR_GPU]),
        (WAITS, [timed(30)], []),
        (WAITS, [timed(150)], []),
    ],
)
def test_a_row_warns_only_where_its_conclusion_is_in_doubt(facts, rivals, expected):
    result = with_warnings(timed(**facts), rivals, Measure())
    assert [*result.warnings, *[HOST_WARNING] * result.loses_with_host] == expected


def test_losing_with_the_hosts_time_is_said_once_for_each_provider():
    row = {"benchmark": "b", "mode": "fwd", "variant": None, "loses_with_host": True}
    rows = [row | {"provider": name, "warnings": []} for name in "aab"]
    add_host_warnings(rows, set())
    assert [len(row["warnings"]) for row in rows] == [1, 0, 1]


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"bytes": 4e8}, []),
        ({"bytes": 5e8}, [warning_texts.ABOVE_BANDWIDTH]),
        ({"flops": 9e10}, []),
        ({"flops": 2e11}, [warning_texts.ABOVE_MATRIX_RATE]),
    ],
)
def test_more_than_the_card_can_do_warns(facts, expected):
    assert list(with_ceilings(timed(**facts), Ceiling(3000, 50e6), Ceiling(800, 50e6)).warnings) == expected


def test_the_cards_state_and_ceilings_reach_the_rows_and_the_table(site):
    with_eight_gpus(site)
    site.copy("mistakes.py")
    site.write(
        "matrix.toml", '[[bench]]\nbenchmark = "mistakes.py:product"\nproviders = "right"\nmeasure.max_samples = 7'
    )
    site.farm("workers", "start", "--gpus", "0")

    def run():
        table = site.farm("run", "matrix.toml", "-o", "out.parquet").stdout
        return by_provider(site.rows("out.parquet"))["right"], " ".join(table.split())

    row, _ = run()
    assert len(row["samples_us"]) == 7
    assert (row["card_gbps"], row["card_tflops"]) == (3000, 800)
    assert (row["bandwidth_share"], row["flops_share"]) == (row["gbps"] / 3000, row["tflops"] / 800)
    assert not row["throttled"]
    assert warning_texts.OTHER_PROCESS not in row["warnings"]
    site.write("throttled", "")
    shared = site.write("shared", "")
    row, table = run()
    assert row["throttled"]
    assert warning_texts.OTHER_PROCESS in row["warnings"]
    assert warning_texts.OTHER_PROCESS in table
    shared.rename(shared.with_name("busy"))  # as with a process that NVML does not list
    time.sleep(1.2)
    assert warning_texts.HALF_CLOCK not in row["warnings"]
    site.write("hot", "")
    assert {warning_texts.OTHER_PROCESS, warning_texts.HALF_CLOCK} <= set(run()[0]["warnings"])


def test_memory_that_is_given_back_is_waited_for_once():
    scrubbing = Scrubbing()
    waits = [scrubbing.seconds_for(gigabytes * 10**9) for gigabytes in (0, 20, 20, 25, 10)]
    assert waits == pytest.approx([0, 0.08, 0, 0.02, 0.04])
