"""The rows of perf_report scripts, which have a value and may have no time."""

import json
import math
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import saved_plots
from farm.analysis.script_plots import is_less_better
from farm.render.screen import Screen
from farm.render.summary import Summary
from made_up import HOSTILE, case, farm, run_of, scripted, with_plots, write

PLOT = {"x_names": ["n", "m"], "x_label": "Size", "x_log": False, "y_log": False, "line_names": {"a": "Ours"}}


def rows_of(label="GB/s", **columns):
    return [
        scripted(
            name, n * scale, label, band=(n * scale * 1.1, n * scale * 0.9), params={"m": 7 - n % 7, "n": n}, **columns
        )
        for n in (1, 10, 100)
        for name, scale in (("a", 2.0), ("b", 1.0))
    ]


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.fixture
def file(tmp_path):
    def make(rows, **changes):
        return with_plots(write(tmp_path / "a.parquet", rows), {"norm": PLOT | changes})

    return make


def drawn(file):
    """The page, the texts of the value's plot, and the places on its first line."""
    page = file.with_suffix(".html")
    farm("report", file, "-o", page, "--plots", file.parent, "--plot-format", "svg")
    svg = ElementTree.parse(file.parent / "norm-fwd-value.svg").getroot()
    return page.read_text(), saved_plots.texts(svg), next(iter(saved_plots.lines_of(svg)), [])


@pytest.mark.parametrize(
    ("labels", "is_less"),
    [
        (
            ["ms", "Time (µs)", "runtime_us", "Peak memory (MB)", "s/iter", "ms per token", "loss, lower is better"],
            True,
        ),
        (["GB/s", "TFLOPS", "TFLOP/s", "Memory bandwidth", "tokens per second", "Speedup", "GBps", "1/ms"], False),
        (["", "score", "items", "Memory saved (MB)", "flops/byte", "latency at 100 QPS", "kernel's rank"], None),
    ],
)
def test_the_label_says_which_way_is_better(labels, is_less):
    assert {label: is_less_better(label) for label in labels} == dict.fromkeys(labels, is_less)


@pytest.mark.parametrize(("label", "best"), [("GB/s", {"a"}), ("ms", {"b"}), ("score", set()), ("", set())])
def test_the_best_follows_the_label(file, label, best):
    records = json.loads(farm("show", file(rows_of(label)), "--format", "json").stdout)
    assert {record["provider"] for record in records if record["best"]} == best
    assert records[0]["value"] == 2.0 and records[0]["median_us"] is None
    page, _, _ = drawn(file(rows_of(label)))
    assert ('class="best"' in page) == bool(best) == ("as good as" in page)


def test_show_and_the_closing_table_give_the_value_under_its_label(file):
    run = SimpleNamespace(id="run1", param_types={"m": "int", "n": "int"}, plots={"norm": PLOT}, has_offers=False)
    summary = Summary(run, None)
    for row in rows_of():
        summary.add(row)
    for text in (farm("show", file(rows_of())).stdout, "\n".join(summary.lines(Screen(80, False)))):
        lines = words(text)
        assert lines[:2] == ["norm fwd on NVIDIA H200: GB/s, low–high", "n m Ours b"]
        assert lines[3] == "1 6 *2.00 1.80–2.20 1.00 0.900–1.10"


def test_each_table_has_its_own_default_and_time_can_be_asked_for(file):
    rows = [scripted("a", 5.0, us=20.0), scripted("b", 7.0), scripted("a", None, us=30.0, benchmark="z")]
    text = farm("show", file(rows)).stdout
    assert "1 5.00 *7.00" in words(text) and "z fwd on NVIDIA H200: median µs" in text
    assert "1 20.0 20.0–20.0 -" in words(farm("show", file(rows), "--metric", "time").stdout)
    assert "needs a perf_report script" in farm("show", file([case("a")]), "--metric", "value", expect=2).stderr


def test_rows_with_no_time_on_two_gpu_models_do_not_meet(file):
    rows = [case("a", "pending", gpu_name=None, worker=None), scripted("a", 5.0, params={"k": 2})]
    text = farm("show", file([*rows, scripted("a", 6.0, params={"k": 3}, gpu_name="B200")])).stdout
    assert "on NVIDIA H200" in text and "on B200" in text


@pytest.mark.parametrize("x_log", [False, True])
@pytest.mark.parametrize("y_log", [False, True])
def test_the_plot_has_the_scripts_axes_and_names(file, x_log, y_log):
    _, texts, places = drawn(made := file(rows_of(), x_log=x_log, y_log=y_log))
    saved = made.parent / "norm-fwd-value.svg"
    assert {"Size", "Ours", "b"} <= set(texts) and 'fill-opacity="0.2"' in saved.read_text()
    for (first, middle, last), is_log in zip(zip(*places, strict=True), (x_log, y_log), strict=True):
        assert (middle - first) / (last - first) == pytest.approx(0.5 if is_log else 9 / 99, abs=0.01)


def test_without_metadata_the_plot_is_along_the_first_parameter(tmp_path):
    _, texts, places = drawn(write(tmp_path / "a.parquet", rows_of()))
    assert {"m", "a"} <= set(texts) and len(places) == 3


@pytest.mark.parametrize("xs", [(0, 1, 2, 3), ("p", "q", "r", "s")])
def test_odd_values_are_shown(file, xs):
    values = zip(xs, (-1234.0, 0.0, math.nan, math.inf), strict=True)
    made = file([scripted("a", value, "ms", params={"n": x}) for x, value in values], x_log=True, y_log=True)
    assert {f"{xs[0]} -1,234", f"{xs[2]} -"} <= set(words(farm("show", made).stdout))
    assert "Ours: -1,234 ms" in saved_plots.tips_in(drawn(made)[0])


def test_labels_and_names_stay_text(file):
    text = " ".join(HOSTILE)
    made = file(rows_of(text), x_label=text, line_names={"a": text})
    page = drawn(made)[0]
    assert "<script>alert" not in page and "<img src=x" not in page
    assert "\x1b" not in farm("show", made).stdout
    assert "<script" not in farm("show", made, "--format", "markdown").stdout


def test_damaged_metadata_is_a_clear_error(file):
    assert "farm.plots is damaged" in farm("show", file(rows_of(), x_names=3), expect=2).stderr


def verdicts(tmp_path, base, new, expect):
    files = (write(tmp_path / f"{name}.parquet", rows) for name, rows in (("base", base), ("new", new)))
    cases = json.loads(farm("compare", *files, "--format", "json", expect=expect).stdout)
    return {one["provider"]: one["verdict"] for one in cases}


def test_compare_takes_a_row_with_no_time_and_no_direction_as_untimed(tmp_path):
    base, new = (
        write(
            tmp_path / f"{side}.parquet",
            [scripted(name, 1.0, "things", us) for name, us in zip("abc", times, strict=True)],
        )
        for side, times in (("base", (9, 9, 0)), ("new", (9, 0, 0)))
    )
    text = farm("compare", base, new, expect=4).stdout
    assert "Inconclusive: 1 inconclusive, 1 same, 1 untimed" in text and "no longer timed" in text
    assert "no case is timed" in farm("compare", base, new, "--provider", "c", expect=2).stderr


def test_compare_gates_a_value_whose_direction_is_known(tmp_path):
    lines = {  # the label, the values and the times
        "time": ("ms", (1, 10), (0, 0), "slower"),
        "rate": ("GB/s", (1, 10), (0, 0), "faster"),
        "kept": ("ms", (1, 1.02), (0, 0), "same"),
        "near": ("ms", (1, 1.1), (0, 0), "inconclusive"),
        "beside its time": ("ms", (1, 10), (9, 9), "slower"),
        "lost its time": ("ms", (1, 1), (9, 0), "inconclusive"),
        "against its time": ("ms", (10, 1), (9, 90), "slower"),
    }
    base, new = (
        [scripted(name, float(values[at]), label, times[at]) for name, (label, values, times, _) in lines.items()]
        for at in (0, 1)
    )
    assert verdicts(tmp_path, base, new, 1) == {name: line[3] for name, line in lines.items()}


def test_compare_gates_every_call_of_a_line(tmp_path):
    def line(name, *times):
        return scripted(
            name, 1.0, "ratio", calls_us=[case(name, us)["samples_us"] for us in times], source_hash=str(times)
        )

    base = [line(name, 100, 1000) for name in ("first", "second", "neither", "more")]
    new = [line("first", 200, 500), line("second", 100, 2000), line("neither", 101, 1001), line("more", 100, 1000, 5)]
    expected = {"first": "slower", "second": "slower", "neither": "same", "more": "inconclusive"}
    assert verdicts(tmp_path, base, new, 1) == expected


def test_compare_gates_every_way_in_which_a_timing_function_calls(tmp_path):
    def row(name, *times):
        calls_us = [case(name, us)["samples_us"] for us in times] or None
        return case(name, 100, calls_us=calls_us, source="/bench.py:script", source_hash=str(times))

    pairs = {
        "other": ((100, 1000), (100, 2000), "slower"),
        "neither": ((100, 1000), (100, 1001), "same"),
        "more": ((), (100, 1000), "inconclusive"),
        "too many": ((100,) * 33, (100,) * 33, "inconclusive"),
    }
    base, new = ([row(name, *one[at]) for name, one in pairs.items()] for at in (0, 1))
    assert verdicts(tmp_path, base, new, 1) == {name: one[2] for name, one in pairs.items()}


def test_compare_sees_a_script_that_stops_half_way(tmp_path):
    whole = [case(name, source="/bench.py:script") for name in "ab"]
    stopped = [whole[0], case("script", "error", params={}, source="/bench.py:script", detail="ValueError")]
    assert verdicts(tmp_path, whole, stopped, 1) == {"a": "same", "b": "missing", "script": "broken"}
    assert verdicts(tmp_path, stopped, whole, 0) == {"a": "same", "b": "added", "script": "fixed"}


def test_the_time_with_launches_is_shown_where_it_is_much_more(tmp_path):
    rows = [case("bound", 3.0, with_launches_us=42.0), case("busy", 100.0, with_launches_us=104.0)]
    summary = Summary(run_of(rows), None)
    for row in rows:
        summary.add(row)
    shown = farm("show", write(tmp_path / "calls.parquet", rows)).stdout
    for text in (shown, "\n".join(summary.lines(Screen(80, False)))):
        assert "(with launches)" in text and "(42.0)" in text and "104" not in text
    line = scripted("bound", 777.0, us=3.0, with_launches_us=42.0)
    text = farm("show", write(tmp_path / "plot.parquet", [line])).stdout
    assert "777" in text and "(42.0)" in text
