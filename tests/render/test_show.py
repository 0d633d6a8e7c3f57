"""`farm show`, and the closing table, which shares its parts."""

import csv
import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from farm.render.exports import as_csv
from farm.render.screen import Screen
from farm.render.summary import Summary
from made_up import HOSTILE, case, farm, run_of, write


@pytest.fixture
def show(tmp_path):
    def run(rows, *arguments, **options):
        done = farm("show", write(tmp_path / "a.parquet", rows), *arguments, **options)
        return done.stdout or done.stderr

    return run


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def sweep(**times):
    return [case(name, us, params={"k": k}, noise=0) for name, line in times.items() for k, us in enumerate(line, 1)]


def closing_table(rows, file=None):
    summary = Summary(run_of(rows), file)
    for row in rows:
        summary.add(row)
    return "\n".join(summary.lines(Screen(80, False)))


def test_parameters_go_down_and_providers_across(show):
    lines = words(show([*sweep(a=[10, 40], b=[20]), case("b", 5.0, params={"k": 2}, noise=0.1)]))
    assert lines[:2] == ["norm fwd on NVIDIA H200: median µs, 20–80% range", "k a b"]
    assert lines[3:5] == ["1 *10.0 10.0–10.0 20.0 20.0–20.0", "2 40.0 40.0–40.0 *5.00 4.71–5.31"]
    assert "geomean 20.0 *10.0" in lines


@pytest.mark.parametrize(
    ("metric", "column", "values", "line"),
    [
        ("gbps", "gbps", (2000.0, 900.0), "1 *2,000 900.0"),
        ("tflops", "tflops", (0.5, 300.0), "1 0.500 *300.0"),
        ("speedup", "speedup", (1.0, 1.5), "1 1.00× *1.50×"),
        ("share", "bandwidth_share", (0.9, 0.25), "1 *90.0% 25.0%"),
        ("memory", "peak_memory_bytes", (2**21, 2**20), "1 2.00 *1.00"),
        ("error", "rel_error", (0.0, 0.002), "1 *0 2.0e-03"),
    ],
)
def test_each_metric_knows_which_way_is_best(show, metric, column, values, line):
    rows = [case(name, **{column: value}) for name, value in zip("ab", values, strict=True)]
    assert line in words(show(rows, "--metric", metric))
    assert f"no row has the metric {metric}, which needs" in show([case("a")], "--metric", metric, expect=2)


def test_what_is_wrong_or_unchecked_never_wins(show):
    rows = [case("a", 10.0), case("b", 20.0), case("copy", 1.0, checked=False), case("c", "wrong", detail="off by 2")]
    records = json.loads(show(rows, "--format", "json"))
    assert [record["provider"] for record in records if record["best"]] == ["a"]
    text = show(rows)
    assert "?1.00" in text
    assert re.search(rf"wrong norm c fwd k=1\n  off by 2\n  farm repro \S+ {rows[3]['case_id']}\n", text)


def test_failing_at_the_slow_points_flatters_no_mean(show):
    lines = words(show(sweep(a=[10, 10, 10, 10, 1000], b=[20, 20, 20, 20, "oom"], c=[1, 1, "oom", "oom", "oom"])))
    assert "geomean *10.0 20.0" in lines
    assert any(line.startswith("geomean: over 4 of the 5 points; none for a provider") for line in lines)


@pytest.mark.parametrize("providers", [2, 5, 7, 20])
def test_every_number_survives_80_columns(show, providers):
    shapes = [{"dtype": "bfloat16", "b": 8, "m": 4096, "k": 12288}, {"dtype": "float16", "b": 1, "m": 8, "k": 8}]
    rows = [case(f"p{n}", 100 + n + i / 2, params=shape) for i, shape in enumerate(shapes) for n in range(providers)]
    text = show(rows)
    assert max(map(len, text.splitlines())) <= 80
    assert {f"{row['median_us']:.1f}" for row in rows} <= set(re.split(r"[\s*]+", text))
    assert (text.count("geomean") == 1) == (providers <= 7)


def test_only_true_rivals_meet_and_no_row_hides_another(show):
    rows = [
        case("a", 10.0),
        case("a", 11.0, config='{"BLOCK":64}'),
        case("a", 12.0, variant="new"),
        case("a", 3.0, gpu_name="NVIDIA B200", gpu_model="B200"),
        case("b", 4.0, timer="wall"),
    ]
    text = show(rows)
    for expected in (
        "*10.0",
        " 11.0",
        "BLOCK=64",
        "a (new)",
        " 12.0",
        "on NVIDIA B200",
        " 3.00",
        "wall timer",
        " 4.00",
    ):
        assert expected in text


def test_filters(show):
    points = [{"k": k, "dtype": dtype} for k in (1, 2) for dtype in ("float16", "bfloat16")]
    rows = [case(name, params=point) for point in points for name in "abc"] + [
        case("a", benchmark="z", params={"n": 1})
    ]
    records = json.loads(show(rows, "--provider", "a,b", "--where", "k > 1 and dtype == 'bf16'", "--format", "json"))
    assert [(r["provider"], r["params"]) for r in records] == [(name, points[3]) for name in "ab"]
    assert "Did you mean 'norm'?" in show(rows, "--benchmark", "nrom", expect=2)
    assert "unknown axis 'kk'" in show(rows, "--where", "kk > 1", expect=2)
    assert "cannot read it" in show(rows, "--where", "k = 1", expect=2)
    assert "no row passes" in show(rows, "--where", "k > 9", expect=2)


def test_users_text_stays_text(show):
    rows = [case(name, params={"s": name}, warnings=[name]) for name in HOSTILE]
    rows += [case("x", "error", benchmark=name, detail=name) for name in HOSTILE]
    text = show(rows, env={"COLUMNS": "400"})
    assert "\x1b" not in text and "[bold]" in text
    coloured = show(rows, env={"FORCE_COLOR": "1", "TERM": "xterm"})
    assert "\x1b[31m" in coloured and "\x1b[2J" not in coloured

    fields = [field for line in csv.reader(show(rows, "--format", "csv").splitlines()) for field in line]
    assert "'=1+1" in fields and not any(field.startswith("=") for field in fields)
    records = show(rows, "--format", "json")
    assert records.isascii() and [record["provider"] for record in json.loads(records)][: len(HOSTILE)] == HOSTILE

    page = MarkdownIt().enable("table").render(show(rows, "--format", "markdown"))
    assert "<script" not in page and "<img" not in page
    assert ">a|b</th>" in page and ">&lt;script&gt;alert(1)&lt;/script&gt;</th>" in page


def test_csv_gives_back_each_value_on_one_line_for_each_case(show):
    rows = [
        case('say "a, b"', params={"k": -3, "s": "-3"}, gbps=1 / 3),
        case("two\nlines", params={"k": 1}, gbps=float("inf")),
    ]
    text = show(rows, "--metric", "gbps", "--format", "csv")
    assert text.count("\n") == 3
    found = {line["provider"]: line for line in csv.DictReader(text.splitlines())}
    assert {name: (line["param_k"], line["param_s"], line["gbps"]) for name, line in found.items()} == {
        'say "a, b"': ("-3", "'-3", repr(1 / 3)),
        "two lines": ("1", "", ""),
    }
    assert as_csv([{"=a": 1, "b": None}] * 2, []) == "'=a,b\n1,\n1,"  # the test's runner would hide a carriage return


def test_the_closing_table_gives_a_repro_command_only_with_a_file():
    rows = [case("a"), case("b", "crashed", detail="SIGSEGV\nmore")]
    assert f"  SIGSEGV\n  farm repro 'my run.parquet' {rows[1]['case_id']}\n" in closing_table(
        rows, Path("my run.parquet")
    )
    assert "repro" not in closing_table(rows)


def test_the_closing_table_lists_each_warning_once_with_its_cases():
    many = [f"Do thing {n}." for n in range(15)]
    rows = [case("a", params={"k": k}, warnings=["Cool the card."]) for k in range(200)]
    rows += [case("b", params={"k": k}, warnings=["Cool the card."] * (k >= 195) + many * (k == 7)) for k in range(200)]
    text = closing_table(rows)
    assert (
        "205× warning: Cool the card.\n  norm a fwd: all 200 cases\n  norm b fwd: k=195; k=196; k=197 and 2 more\n"
        in text
    )
    assert all(text.count(f"1× warning: {warning}\n  norm b fwd: k=7\n") == 1 for warning in many)
    assert "160 more rows are not shown" in text and "geomean" not in text
