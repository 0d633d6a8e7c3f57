"""What the report says and draws, and the plots as files."""

import itertools
import re
import struct
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.analysis.pivot import Pivot
from farm.analysis.winners import standing_of
from farm.records import STATUSES
from farm.render.html.looks import looks_by_benchmark
from farm.render.html.panels import panels_of
from farm.render.html.scales import sweep_scale, value_scale
from made_up import HOSTILE, case, farm, write


def sections(rows):
    pivot = Pivot()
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


def texts(svg):
    return [text.text for text in svg.findall(".//{*}text")]


def lines_of(svg):
    """The first rival's, as lists of places."""
    paths = [path.get("d") for path in svg.findall("{*}path[@data-rival='0'][@fill='none']")]
    return [[tuple(map(float, xy.split())) for xy in d[1:].split("L")] for d in paths if "L" in d]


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
    assert len(svg.findall("{*}path[@fill-opacity='0.2']")) == 2


def test_a_long_sweep_is_thinned_but_keeps_its_spike(plots):
    rows = [case("a", 50.0 if k == 1234 else 10.0, params={"k": k}, samples=1) for k in range(2000)]
    (line,) = lines_of(plots(rows)["norm-fwd-time"])
    assert len(line) < 900 and len({y for _, y in line}) == 2


def test_bars_are_as_long_as_their_values_at_the_best_config(plots):
    rows = [case("a", 30.0), case("a", 10.0, config='{"B":2}'), case("b", 20.0), case("c", "timeout")]
    svg = plots(rows)["norm-fwd-time"]
    bars = [re.match(r"M(\S+) \S+H(\S+)v", path.get("d")) for path in svg.findall("{*}path[@fill-opacity='0.9']")]
    short, long = (float(bar[2]) - float(bar[1]) for bar in bars)
    assert long / short == pytest.approx(2, 0.01)
    assert {"10.0", "20.0", "c: timeout"} <= set(texts(svg))


def test_the_roofline_says_whose_ceilings_it_shows(plots):
    assert "norm-fwd-roofline" not in plots([case("a", gbps=100.0)])
    guessed = " ".join(texts(plots([case("a", gbps=100.0, tflops=2.0)])["norm-fwd-roofline"]))
    assert "100.0 GB/s" in guessed and "not the card's ceiling" in guessed
    peaks = {"fp16": 700.0, "bf16": 690.0, "fp32": 50.0}
    rows = [case("a", params={"d": d}, gbps=100.0, tflops=2.0, card_gbps=4300.0, card_tflops=peaks[d]) for d in peaks]
    measured = " ".join(texts(plots(rows)["norm-fwd-roofline"]))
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
    monkeypatch.setitem(sys.modules, "vl_convert", None)
    assert "pip install" in farm("report", file, "--plots", "plots", expect=2).stderr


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
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'data-rest="\S*"|sha256-\S*', "", (folder / "r.html").read_text()))
