import json

import pytest

from made_up import HOSTILE, candidate, case, farm, write


def point(benchmark, k, weight, **times):
    shared = {"benchmark": benchmark, "params": {"k": k}, "weight": weight, "baseline": "torch", "reference": "torch"}
    return [case(name, us, noise=0, bandwidth_share=0.75, **shared) for name, us in times.items()]


@pytest.fixture
def results(tmp_path):
    rows = [
        *point("norm", 1, 100, torch=1, triton=3, cheat=0.1),
        *point("norm", 2, 100, torch=3, triton=1, cheat="wrong"),
        *point("mm", 1, 24, torch=25),
        *point("mm", 2, 1000, torch="oom", triton=1),
        *point("mm", 3, None, torch=5000),
    ]
    tuned = {"benchmark": "mm", "weight": 24, "baseline": "torch", "noise": 0}
    rows += [candidate(us, {"B": us}, "tuned", finalist=us == 20, **tuned) for us in (5, 20)]
    return write(tmp_path / "out.parquet", rows)


def test_show_ranks_by_share_and_says_what_would_be_saved(results):
    text = farm("show", results).stdout
    assert text.index("mm fwd") < text.index("norm fwd")
    ranking = text[text.index("Where the time goes") :]
    lines = [" ".join(line.split()) for line in ranking.splitlines()]
    assert lines[0] == "Where the time goes, fwd on NVIDIA H200: 1,000 µs in all, with torch"
    assert lines[1] == "tuned triton best ceiling"
    assert lines[4:7] == [
        "60.0% 600.0 24 12.0% - 12.0% 15.0% mm",
        "40.0% 400.0 200 - 20.0% 20.0% 10.0% norm",
        "100.0% 1,000 224 12.0% 20.0% 32.0% 25.0% all",
    ]
    assert "The total lacks 1 point at which the baseline has no time: mm." in lines
    assert "| norm k=2 | 30.0% | 300.0 | 100 | - | 20.0% |" in farm("show", results, "--format", "markdown").stdout
    records = json.loads(farm("show", results, "--format", "json", "--benchmark", "norm").stdout)
    assert [(one["params"]["k"], one["weight"], one["total_share"], one["saving"]) for one in records[:3]] == [
        (2, 100, 0.75, None),
        (2, 100, 0.75, 0.5),
        (2, 100, 0.75, None),
    ]


def test_times_add_up_only_within_a_mode_a_variant_and_a_card(tmp_path):
    others = ({}, {"mode": "fwd_bwd"}, {"variant": "new"}, {"gpu_name": "A100"})
    rows = [case("torch", 10 * us, noise=0, weight=2, **other) for us, other in enumerate(others, 1)]
    lines = farm("show", write(tmp_path / "out.parquet", rows), env={"COLUMNS": "200"}).stdout.splitlines()
    assert {line.removeprefix("Where the time goes, ").partition(" µs")[0] for line in lines if "Where" in line} == {
        "fwd on NVIDIA H200: 20.0",
        "fwd_bwd on NVIDIA H200: 40.0",
        "fwd (new) on NVIDIA H200: 60.0",
        "fwd on A100: 80.0",
    }


def test_long_and_hostile_text_stays_text(tmp_path):
    long = "f32[8, 8], " * 30
    rows = [row for name in HOSTILE for k in (name, long) for row in point(name, k, 1, torch=2, **{name: 1})]
    file = write(tmp_path / "out.parquet", rows)
    text = farm("show", file).stdout
    assert "\x1b" not in text and "#1: f32[8, 8]" in text
    farm("report", file, "-o", tmp_path / "report.html", "--metric", "time")
    page = (tmp_path / "report.html").read_text()
    assert "Where the time goes" in page and "<script>alert" not in page and "<img src=x" not in page
