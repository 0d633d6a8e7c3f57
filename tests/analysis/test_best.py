"""`farm best`, and tuned providers in the tables and the report."""

import json
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from farm.render.screen import Screen
from farm.render.summary import Summary
from made_up import HOSTILE, candidate, case, farm, run_of, write
from saved_plots import tips_in


@pytest.fixture
def ask(tmp_path):
    return lambda command, rows, *flags, **options: farm(
        command, write(tmp_path / "a.parquet", rows), *flags, **options
    )


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def contest(k=1, **columns):
    """B=1 was lucky in its only timing, and B=2 wins the final."""
    shared = {"params": {"k": k}, "noise": 0, **columns}
    return [
        candidate(7.0, {"B": 1}, **shared),
        candidate(10.0, {"B": 2}, finalist=True, default_us=15.0, **shared),
        candidate(11.0, {"B": 3}, finalist=True, default_us=15.0, **shared),
        candidate("wrong", {"B": 4}, **shared),
        case("torch", 12.0, **shared),
    ]


def configs_in(code):
    triton = SimpleNamespace(Config=lambda constants, **options: (constants, options))
    return eval(f"[\n{code}]", {"triton": triton, "__builtins__": {}})


def test_the_final_decides_and_gives_the_gain(ask):
    (record,) = json.loads(ask("best", contest(), "--format", "json").stdout)
    expected = {"benchmark": "norm", "provider": "triton", "mode": "fwd", "params": {"k": 1}, "config": {"B": 2}}
    expected |= {"median_us": 10.0, "default_us": 15.0, "gain": 1.5, "variant": None, "gpu_name": "NVIDIA H200"}
    assert {name: record[name] for name in expected} == expected
    assert words(ask("best", contest()).stdout)[1:3] == ["k best default gain config", "1 10.0 15.0 1.50× B=2"]


@pytest.mark.parametrize(
    ("loser", "line"),
    [
        (candidate("crashed", {"B": 2}, finalist=True), "1 9.00 - - B=1 (no final)"),
        (candidate(20.0, {"B": 2}), "1 9.00 - - B=1 (no final)"),
        (candidate(1.0, {"B": 2}, finalist=True, checked=False), "1 9.00 - - B=1 (no final)"),
    ],
)
def test_without_a_sound_finalist_the_least_median_wins(ask, loser, line):
    assert line in words(ask("best", [loser, candidate(9.0, {"B": 1})]).stdout)


def test_each_mode_variant_and_cache_has_its_own_winner(ask):
    rows = [*contest(), *contest(mode="bwd"), *contest(variant="new"), *contest(cache="warm"), *contest(2)]
    assert len(json.loads(ask("best", rows, "--format", "json").stdout)) == 5
    assert len(json.loads(ask("best", rows, "--format", "json", "--mode", "fwd", "--where", "k < 2").stdout)) == 3
    assert "norm triton fwd on NVIDIA H200 (warm cache)" in ask("best", rows).stdout


def test_a_shape_with_no_ok_candidate_is_reported_in_every_format(ask):
    rows = [*contest(), *(candidate(status, {"B": status}, params={"k": 2}) for status in ("wrong", "oom"))]
    why = "no candidate is ok (1 wrong, 1 oom)"
    assert f"2 - - - {why}" in words(ask("best", rows).stdout)
    assert f"# k=2: {why}" in ask("best", rows, "--format", "triton").stdout
    done = ask("best", rows, "--format", "json")
    assert len(json.loads(done.stdout)) == 1 and done.stderr == f"norm triton fwd k=2: {why}\n"


def test_a_table_names_the_shapes_where_the_defaults_beat_the_winner(ask):
    rows = [
        candidate(10.0, {"B": 2}, params={"k": us}, noise=0, finalist=True, default_us=us) for us in (5.0, 9.9, 15.0)
    ]
    said = [line for line in ask("best", rows, "--format", "table").stderr.splitlines() if "defaults" in line]
    assert said == ["norm triton fwd k=5.0: the provider's defaults are 2.00× as fast"]


def test_an_old_file_with_nothing_tuned_is_a_clear_error(tmp_path):
    file = write(tmp_path / "a.parquet", [case("a")])
    new = ["finalist", "default_us", "value", "value_low", "value_high", "value_label"]
    pq.write_table(pq.read_table(file).drop_columns(new), file)
    assert "nothing is tuned" in farm("best", file, expect=2).stderr


def test_triton_lines_name_each_config_once_with_its_shapes(ask):
    options = {"num_warps": 8, "num_stages": 3, "num_ctas": 1}
    configs = [{"B": 64, "EVEN": True, "maxnreg": None, **options}, {"B": 32}]
    rows = [candidate(5.0, configs[k == 2], finalist=True, params={"k": k}) for k in (1, 2, 3)]
    code = ask("best", rows, "--format", "triton").stdout
    assert configs_in(code) == [({"B": 64, "EVEN": True}, options), ({"B": 32}, {})]
    assert "num_ctas=1),  # k=1; k=3\n" in code


def test_users_text_stays_text_in_python_and_the_terminal(ask):
    names = [*HOSTILE, "\\", "'\"\r)", "😀\u2028", "\x7f"]
    rows = [candidate(5.0, {name: name}, name, params={"s": name}, benchmark=name) for name in names]
    rows += [candidate("oom", {"B": 1}, name, params={"s": name}) for name in names]
    assert configs_in(ask("best", rows, "--format", "triton").stdout) == [({name: name}, {}) for name in names]
    for output_format in ("text", "json", "triton"):
        assert not {"\x1b", "\x9b", "\x7f"} & set(ask("best", rows, "--format", output_format).output)


def test_only_a_finalist_is_marked_best_or_counts_in_the_mean(ask):
    rows = [*contest(1), *contest(2)]
    records = json.loads(ask("show", rows, "--format", "json").stdout)
    assert [record["config"] for record in records if record["best"]] == [{"B": 2}] * 2
    text = ask("show", rows).stdout
    assert "~7.00" in text and "~ not a finalist" in text and "geomean *10.0 12.0" in words(text)


def test_a_candidate_on_another_gpu_model_than_its_final_is_not_best(ask):
    rows = [*contest(), *(candidate(us, {"B": us}, gpu_name="NVIDIA B200") for us in (5.0, 6.0))]
    records = json.loads(ask("show", rows, "--format", "json").stdout)
    assert [record["config"] for record in records if record["best"]] == [{"B": 2}]


def test_the_report_draws_the_winning_finalist(ask, tmp_path):
    ask("report", [row for k in (1, 2, 3) for row in contest(k)], "-o", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert {line for line in tips_in(page) if line.startswith("triton")} == {"triton: 10.0 µs B=2"}
    assert "<b>1.20×</b> as fast as" in page


def test_the_closing_table_shows_the_finalists_of_every_shape_in_bounded_memory():
    summary = Summary(run_of(contest()), Path("my run.parquet"))
    tracemalloc.start()
    for k in range(4):
        loser = candidate(5.0, {}, params={"k": k})
        for number in range(500):
            summary.add(loser | {"config": f'{{"B":{100 + number}}}'})
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    for row in (row for k in range(3) for row in contest(k)):
        summary.add(row)
    text = "\n".join(summary.lines(Screen(80, False)))
    assert held < 200_000
    for k in range(3):
        assert {f"{k} B=2 *10.0", f"{k} B=3 11.0", f"{k} 12.0"} <= set(words(text))
    assert "3 B=100 5.00" in words(text)
    assert "Not shown: 2,005 other tuning candidates" in text and "`farm best 'my run.parquet'`" in text


def test_long_configs_are_abridged_to_fit(ask):
    config = {"BLOCK_K": 64, "BLOCK_M": 128, "BLOCK_N": 256, "GROUP_M": 8, "num_stages": 3, "num_warps": 4}
    text = ask("show", [candidate(5.0, config), case("torch")]).stdout
    assert "config: BLOCK_K / BLOCK_M / BLOCK_N / GROUP_M / num_stages / num_warps" in text
    assert "64/128/256/8/3/4" in text and max(map(len, text.splitlines())) <= 80


def test_a_config_that_is_unchecked_or_wrong_on_another_shape_is_not_recommended(ask):
    rows = [candidate("wrong", {"B": 1}, params={"k": 1}), candidate(9, {"B": 2}, params={"k": 1})]
    rows += [candidate(1, {"B": 1}, params={"k": 2}), candidate(9, {"B": 2}, params={"k": 2})]
    rows += [candidate(1, {"B": 2}, params={"k": 3}, checked=False)]
    printed = ask("best", rows).stdout
    assert (printed.count("B=2"), printed.count("B=1")) == (2, 0)
    assert "no candidate is ok (1 not checked)" in printed


def test_where_there_is_a_reference_only_checked_rows_win(ask):
    rows = [case(name, us, checked=False, reference="torch") for name, us in (("nan", 1), ("honest", 9))]
    assert "*" not in ask("show", rows).stdout


def test_a_provider_that_is_wrong_somewhere_is_not_the_best_overall(ask, tmp_path):
    times = {"quick": ["wrong", *[1] * 9], "steady": [5] * 10, "slow": [9] * 10}
    rows = [case(name, us, params={"k": k}) for name, some in times.items() for k, us in enumerate(some)]
    printed = ask("show", rows).stdout
    assert "geomean 1.00 *5.00 9.00" in words(printed)
    assert "quick is wrong at 1 of 10 points" in " ".join(printed.split())
    ask("report", rows, "-o", tmp_path / "report.html")
    overview = (tmp_path / "report.html").read_text().partition("<b>Failed:</b> quick is wrong at 1 of 10 points")
    assert overview[1]
    assert "1.80×" in overview[0]


def test_the_closing_table_says_when_versions_differ():
    rows = [case("a", params={"k": k}, triton_version=version) for k, version in enumerate(("3.6.0", "3.7.1"))]
    summary = Summary(run_of(rows), None)
    for row in rows:
        summary.add(row)
    said = [line for line in summary.lines(Screen(100, False)) if "versions" in line]
    assert said == ["These rows come from different Triton versions: 3.6.0, 3.7.1."]
