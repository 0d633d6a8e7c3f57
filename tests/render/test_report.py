"""What the report says and draws, and the plots as files."""

import itertools
import re
import struct
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.analysis.pivot import Pivot
from farm.analysis.winners import standing_of
from farm.analysis.wrong import WrongAnswers
from farm.records import STATUSES
from farm.render.html import vega
from farm.render.html.charts import sweep_scale, value_scale
from farm.render.html.looks import looks_by_benchmark
from farm.render.html.panels import panels_of
from made_up import HOSTILE, case, farm, write
from saved_plots import charts_in, lines_of, paths_of, texts


def sections(rows):
    pivot = Pivot(WrongAnswers())
    for row in rows:
        pivot.add({"variant": None} | row)
    return pivot.sections([])


def crossed(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


@pytest.fixture
def plots(tmp_path):
    def draw(rows, *flags):
        file, folder = write(tmp_path / "a.parquet", rows), tmp_path / "plots"
        farm("report", file, "-o", tmp_path / "r.html", "--plots", folder, "--plot-format", "svg", *flags)
        return {path.stem: ElementTree.parse(path).getroot() for path in folder.iterdir()}

    return draw


SHAPES = [{"m": m, "k": k} for m, k in ((8, 512), (4, 1024), (2, 1024), (1, 4096))]


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        (crossed(b=[1, 2, 4], k=[1, 2, 3, 4]), [(f"b={b}", ["k"], True) for b in (1, 2, 4)]),
        ([{"m": n, "n": n} for n in (1, 2, 4)], [("", ["m", "n"], True)]),
        ([{"d": d} | shape for d in "xy" for shape in SHAPES], [(f"d={d}", ["k", "m"], False) for d in "xy"]),
        (crossed(k=[1, 2]), [("", ["k"], False)]),
        (crossed(name=list("abcdefghijkl")), [("", ["name"], False)] * 2),
        ([{}], [("", [], False)]),
    ],
)
def test_sweeps_get_lines_and_shapes_get_bars(points, expected):
    (section,) = sections([case("a", params=point) for point in points])
    panels = panels_of(section)
    assert [(panel.caption, panel.along, panel.is_sweep) for panel in panels] == expected
    assert sum(len(panel.points) for panel in panels) == len(points)


def test_axes_are_logarithmic_where_that_suits():
    assert sweep_scale([128, 256, 512, 1024]).is_log
    assert not sweep_scale(range(512, 16384, 512)).is_log
    assert not sweep_scale([0, 1, 10, 100]).is_log
    assert value_scale([3, 900], log_span=8).is_log
    assert value_scale([95, 100], log_span=8).low == 0


def test_a_log_axis_has_round_labels(plots):
    (drawn,) = plots([case("a", 6.0 * 4**n, params={"k": 1024 * 2**n}) for n in range(5)]).values()
    assert [text for text in texts(drawn) if text.isdigit()] == ["10", "20", "50", "100", "200", "500"]


def test_the_summary_says_who_wins_where():
    rows = []
    for point in crossed(d=["x", "y"], k=[1, 2, 3, 4]):
        b = 10.1 if point["d"] == "y" else 5.0 if point["k"] <= 2 else 80.0
        rows += [
            case("a", 10.0, params=point),
            case("b", b, params=point),
            case("copy", 1.0, params=point, checked=False),
        ]
    standing = standing_of(*sections(rows))
    assert (standing.lead.leader, standing.lead.ratio) == (("a", None), pytest.approx((16 * 1.01**4) ** (1 / 8), 1e-3))
    assert [(one.rival, one.points, one.where) for one in standing.territories] == [
        (("b", None), 2, "d = x, k ≤ 2"),
        (("a", None), 2, "d = x, k ≥ 3"),
        (None, 4, "d = y"),
    ]


def test_failing_at_the_slow_points_does_not_win_the_summary():
    times = {"a": [10.0, 1000.0], "b": [20.0, "oom"]}
    lead = standing_of(*sections([case(n, us, params={"k": k}) for n in times for k, us in enumerate(times[n])])).lead
    assert (lead.leader, lead.ratio, lead.points) == (("a", None), pytest.approx(2), 1)


def test_a_provider_keeps_its_colour_and_shares_it_with_no_rival():
    names = {"x": "ab", "y": "cb", "z": "ac"}
    looks = looks_by_benchmark(sections([case(name, benchmark=key) for key in names for name in names[key]]))
    assert looks["x"]["b", None] == looks["y"]["b", None]
    assert all(len({look.colour for look in rivals.values()}) == 2 for rivals in looks.values())


def test_a_line_follows_the_times_and_breaks_at_a_failure(plots):
    times = {16: 160.0, 8: 80.0, 4: "oom", 2: 20.0, 1: 10.0}
    svg = plots([case("a", us, params={"k": k}) for k, us in times.items()])["norm-fwd-time"]
    (first, second), (third, fourth) = lines_of(svg)
    assert first[0] < second[0] < third[0] and first[1] > second[1] > third[1]
    for axis in (0, 1):  # both are logarithmic, so each doubling is one step
        assert fourth[axis] - third[axis] == pytest.approx(second[axis] - first[axis], abs=0.2)
    assert "× marks a case that failed." in texts(svg)
    assert [band.count("M") for band in paths_of(svg, "area")] == [2]


def test_a_long_sweep_is_thinned_but_keeps_its_spike(plots):
    rows = [case("a", 50.0 if k == 1234 else 10.0, params={"k": k}, samples=1) for k in range(2000)]
    (line,) = lines_of(plots(rows)["norm-fwd-time"])
    assert len(line) < 900 and len({y for _, y in line}) == 2


def test_bars_are_as_long_as_their_values_at_the_best_config(plots):
    rows = [case("a", 30.0), case("a", 10.0, config='{"B":2}'), case("b", 20.0), case("c", "timeout")]
    svg = plots(rows)["norm-fwd-time"]
    short, long = (float(re.search(r"h([\d.]+)v", *paths_of(svg, "rect", rival))[1]) for rival in (0, 1))
    assert long / short == pytest.approx(2, 0.01)
    assert {"10.0", "20.0", "c: timeout"} <= set(texts(svg))


def test_the_roofline_says_whose_ceilings_it_shows(plots):
    assert "norm-fwd-roofline" not in plots([case("a", gbps=100.0)], "--metric", "time")
    guessed = " ".join(texts(plots([case("a", gbps=100.0, tflops=2.0)], "--metric", "time")["norm-fwd-roofline"]))
    assert "100.0 GB/s" in guessed and "not the card's ceiling" in guessed
    peaks = {"fp16": 700.0, "bf16": 690.0, "fp32": 50.0}
    rows = [case("a", params={"d": d}, gbps=100.0, tflops=2.0, card_gbps=4300.0, card_tflops=peaks[d]) for d in peaks]
    measured = " ".join(texts(plots(rows, "--metric", "time")["norm-fwd-roofline"]))
    assert re.findall(r"\d[\d,.]+ \w+/s", measured) == ["4,300 GB/s", "700.0 TFLOP/s", "50.0 TFLOP/s"]
    assert "not the card's ceiling" not in measured


def test_saved_plots_stay_in_their_folder_and_overwrite_no_other(plots):
    drawn = plots([case(name, benchmark=benchmark) for benchmark in ("../x", "x", "X") for name in HOSTILE])
    assert sorted(drawn) == ["x-fwd-time", "x-fwd-time.2", "x-fwd-time.3"]
    assert HOSTILE[0] in texts(drawn["x-fwd-time"])


def test_png_and_what_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write(tmp_path / "a.parquet", [case("a")])
    for flags, words in [
        (["-o", "a.parquet"], "name a .html file"),
        (["-o", "no/r.html"], "cannot write"),
        (["--plot-format", "svg"], "needs --plots"),
        (["--metric", "gbps"], "no row has the metric"),
        (["--plots", "a.parquet"], "cannot write a.parquet"),
    ]:
        assert words in farm("report", file, *flags, expect=2).stderr
    farm("report", file, "--plots", "plots")
    picture = (tmp_path / "plots" / "norm-fwd-time.png").read_bytes()
    assert struct.unpack(">x3s12xI", picture[:20]) == (b"PNG", 880)


def test_vega_is_bundled_once_and_needs_no_cache(tmp_path, monkeypatch):
    bundled = []
    monkeypatch.setattr(vega.vl_convert, "javascript_bundle", lambda snippet: bundled.append(snippet) or "µ")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert (vega.script(), vega.script(), len(bundled)) == ("µ", "µ", 1)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert (vega.script(), len(bundled)) == ("µ", 2)


def test_the_lists_of_warnings_name_each_cases_run(tmp_path):
    files = [
        write(tmp_path / f"{day}.parquet", [case("a", params={"k": k}, warnings=["Hot."], run_id=day)])
        for k, day in enumerate(("mon", "tue"))
    ]
    assert f"norm a fwd in {files[1]}: k=1" in farm("show", *files, env={"COLUMNS": "400"}).stdout
    farm("report", *files, "-o", tmp_path / "r.html")
    assert f"<td>norm a fwd k=1</td><td>{files[1]}</td>" in (tmp_path / "r.html").read_text()


_figures = st.none() | st.just(0.0) | st.floats(1e-6, 1e9) | st.sampled_from([float("inf"), float("nan")])
_values = st.integers(-2, 5) | st.sampled_from([0.5, 1e-9, 2**62, True, None, "", "日本", [1, 2]])
_rows = st.builds(
    case,
    st.sampled_from(["a", "b", ""]),
    st.floats(0, 1e8) | st.sampled_from([1.0, *STATUSES[1:]]),
    params=st.dictionaries(st.sampled_from("km"), _values),
    checked=st.booleans(),
    config=st.sampled_from(["{}", '{"B":1}']),
    variant=st.sampled_from([None, "v"]),
    timer=st.sampled_from(["gpu", "gpu", "events", "graph"]),
    **dict.fromkeys(("gbps", "tflops", "speedup", "rel_error", "card_gbps", "card_tflops", "flops_share"), _figures),
)


@settings(max_examples=40)
@given(st.lists(_rows, min_size=1, max_size=12))
def test_any_rows_give_an_answer_that_holds_them_all(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("any")
    file = write(folder / "a.parquet", [{k: v for k, v in row.items() if not k.startswith("param_")} for row in rows])
    assert f"\n{len(rows)} case" in farm("show", file).stdout
    assert farm("show", file, "--format", "json").stdout.count('"case_id"') == len(rows)
    farm("report", file, "-o", folder / "r.html")
    page = (folder / "r.html").read_text().partition("<body>")[2].partition("<script")[0]
    shown = re.sub(r'data-(parts|chart)="[^"]*"', "", page) + str(charts_in(page))
    assert not re.search(r"\b(nan|inf)\b", shown)
