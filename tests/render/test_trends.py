"""The report of many runs."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

from farm.analysis.history.observations import observe
from farm.analysis.history.timeline import history_of
from farm.analysis.trends import relative_times
from farm.render.html.trend_charts import bounds_of
from farm.results.reading import read_files
from made_up import farm, scripted, write
from nightly_rows import nightly, of_night
from saved_plots import lines_of, texts


@pytest.fixture
def report(tmp_path, monkeypatch):
    """With a file for each run. Gives the page, and the headings of its tables."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "n").mkdir()

    def make(rows, *flags):
        for run in {row["run_id"] for row in rows}:
            write(tmp_path / "n" / f"{run}.parquet", [row for row in rows if row["run_id"] == run])
        farm("report", "n", *flags)
        page = (tmp_path / "report.html").read_text()
        return page, re.findall(r'<h2>(\w+) fwd <span class="muted">on NVIDIA H200(?: in n/(\w+))?', page)

    return make


def test_a_few_runs_keep_their_tables_and_many_have_the_latest(report):
    for nights, has_trends, tables in ((2, False, 2), (3, True, 3), (6, True, 1)):
        page, headings = report(nightly(nights, lambda night, k: 10 + night / 100))
        assert ('id="trends"' in page, len(headings)) == (has_trends, tables)
    assert "latest run: run5.parquet" in page


def test_runs_that_share_no_case_have_no_trends(report):
    page, headings = report([of_night(night, benchmark=f"b{night}") for night in range(7)])
    assert 'id="trends"' not in page and len(headings) == 7


def test_cases_without_a_time_have_no_empty_trend(report):
    values = [of_night(night) | scripted("s", 5.0, benchmark="script", run_id=f"run{night}") for night in range(7)]
    values = [row | {"median_us": None} for row in values]
    page, headings = report(values)
    assert 'id="trends"' not in page and len(headings) == 7
    page, _ = report([*values, *nightly(7)])
    assert re.findall(r"<b>(\w+) fwd</b><p class=\"muted\">geomean time", page) == ["norm"]


def test_each_benchmark_has_one_table_though_it_was_retired_or_reused(report):
    rows = [*nightly(7), *(of_night(night, "old", benchmark="retired") for night in range(3))]
    rows += [of_night(night, benchmark="kept", reused_from="run4" if night > 4 else None) for night in range(7)]
    assert sorted(report(rows)[1]) == [("kept", "run6"), ("norm", "run6"), ("retired", "run2")]


def test_a_filter_may_name_what_only_earlier_runs_have(report):
    page, _ = report([*nightly(7), of_night(0, "old"), of_night(1, "other")], "--provider", "a,old")
    assert "norm old fwd" in page and "norm other fwd" not in page
    assert "unknown provider" in farm("report", "n", "--provider", "nobody", expect=2).stderr


def test_saved_trends_name_the_commit_of_a_step_and_mark_failures(report, tmp_path):
    rows = nightly(14, lambda night, k: "wrong" if night >= 8 and k == 2 else 15.0 if night >= 4 and k else 10.0)
    page, _ = report(rows, "--plots", "p", "--plot-format", "svg")
    drawn = {path.stem: ElementTree.parse(path).getroot() for path in (tmp_path / "p").iterdir()}
    assert sorted(drawn) == ["change-1", "change-2", "norm-fwd-time", "norm-fwd-trend"]
    assert "× marks a run in which the case failed." in texts(drawn["change-1"])
    assert texts(drawn["change-2"]).count("4444444") == 1
    (line,) = lines_of(drawn["norm-fwd-trend"])
    assert [y < line[0][1] for _, y in line] == [False] * 4 + [True] * 10
    assert f"farm bisect MATRIX {'3' * 12} {'4' * 12}" in page


def test_a_case_that_comes_goes_or_skips_a_night_does_not_move_the_mean(tmp_path):
    times = {1: [1.0, 1.0, 1.0, 1.0, 4.0], 2: [None, 900.0, 900.0, None, 900.0], 3: [50.0, 50.0, None, None, None]}
    rows = [of_night(n, us=us, params={"k": k}) for k in times for n, us in enumerate(times[k]) if us]
    history = history_of(observe(read_files([write(tmp_path / "a.parquet", rows)])))
    assert relative_times(history.series, 5) == pytest.approx([1, 1, 1, 1, 2])


def test_one_bad_night_does_not_flatten_a_step():
    low, high = bounds_of([np.array([10, 10, 10, 80, 10, np.nan, 11, 11, 11, 11])])
    assert 9 < low < 10 and 11 < high < 13
