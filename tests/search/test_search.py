"""`search`, from the matrix to the final, and tuning a kernel over its own `triton.autotune` list."""

import json
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

import farm
from farm.cli.submit import print_plan
from farm.client.search_starts import start_from
from farm.errors import BadInput
from farm.matrix.overrides import overrides_from
from farm.matrix.planning import plan_run
from farm.matrix.request import Request
from farm.sources.describe import Describer
from made_up import candidate, write
from made_up import farm as command
from sites import BENCHMARKS

EXAMPLES = Path(__file__).parents[2] / "examples"
SPACE = {
    "a": {"start": 1, "stop": 30},
    "b": [1, 2, 3, 4],
    "c": {"start": 1, "stop": 10**12},
    "layout": ["rows", "cols"],
}


def matrix(**changes):
    table = {"benchmark": f"{BENCHMARKS}/searchable.py:searchable", "axes": {"n": [5, 6]}, "tune": {"tuned": SPACE}}
    table |= {"search": {"cases": 12}, "where": "a <= 4 * n", "exclude": [{"b": 4, "layout": "cols"}]} | changes
    return {"measure": {"max_samples": 3}, "bench": [{key: one for key, one in table.items() if one is not None}]}


@pytest.fixture(scope="module")
def planned():
    describer = Describer()
    yield lambda settings=None, notify=print, **changes: plan_run(
        Request(matrix(**changes), overrides=overrides_from(settings)), notify, describer=describer
    )
    describer.close()


@pytest.fixture(scope="module")
def client(running_site):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FARM_HOME", running_site.env["FARM_HOME"])
        patch.delenv("FARM_URL", raising=False)
        with farm.Client(notify=(notices := []).append) as client:
            client.notices = notices
            yield client


def configs(plan):
    return [case.config for group in plan.groups() for case in group.cases if case.is_tuned]


def tuned(rows, n):
    return [json.loads(row["config"]) for row in rows if row["param_n"] == n and row["provider"] == "tuned"]


def test_the_seed_fixes_the_start(planned):
    first = configs(planned())
    assert len(first) == 8 and first == configs(planned()) != configs(planned(measure={"seed": 1}))
    hint = {"a": 5, "b": 1, "c": 7, "layout": "rows"}
    assert hint in map(json.loads, configs(planned(include=[{"n": 5, **hint}])))


def test_filters_may_name_the_keys_of_a_provider_that_is_left_out(planned):
    plan = planned({"provider": "torch", "a": 3}, pytest.fail, include=[{"n": 7, "a": 3}])
    assert plan.cases == 3 and not configs(plan)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"search": 300}, "give it a limit"),
        ({"search": {"case": 3}}, "Did you mean 'cases'?"),
        ({"search": {"cases": 0}}, "search.cases: must be a whole number"),
        ({"search": {"seconds": "1m"}}, "must be a number of seconds"),
        ({"tune": None}, "nothing to search"),
        ({"search": None}, "the limit is 5,000,000. Split it into runs, or try only some of its configs with search"),
        ({"search": None, "tune": {"tuned": SPACE | {"search": {"cases": 3}}}}, "goes above [bench.tune]"),
        ({"where": "a / (b - b) > 0"}, "division by zero"),
        ({"tune": {"tuned": {"autotuned": "nothing"}}}, "unknown kernel under triton.autotune 'nothing'"),
    ],
)
def test_a_bad_search_is_named(planned, changes, words):
    with pytest.raises(BadInput) as raised:
        planned(**changes)
    assert words in str(raised.value)


def test_a_search_tries_its_budget_once_each_and_a_later_one_starts_from_it(
    client, planned, tmp_path, monkeypatch, capsys
):
    run = client.submit(matrix())
    run.wait()
    assert any("n=5: the best of" in notice for notice in client.notices)
    rows = list(run.rows())
    assert rows == run.table().to_pylist()
    assert [row["param_n"] for row in rows] == [5] * 13 + [6] * 13
    assert len({row["case_id"] for row in rows}) == run.status()["cases"] == 26
    for n in (5, 6):
        assert all(one["a"] <= 4 * n and (one["b"], one["layout"]) != (4, "cols") for one in tuned(rows, n))
    for row in (row for row in rows if row["provider"] == "tuned"):
        assert row["status"] == {2: "skipped", 3: "wrong"}.get(json.loads(row["config"])["b"], "ok")
    finals = Counter((row["param_n"], row["default_us"]) for row in rows if row["finalist"])
    assert [n for n, _ in finals] == [5, 6]

    run.save(file := tmp_path / "first.parquet")
    winners = {
        one["params"]["n"]: one["config"] for one in json.loads(command("best", file, "--format", "json").stdout)
    }
    later = client.submit(matrix(axes={"n": 7}, search={"cases": 2}, measure={"seed": 9}), start_from=file)
    assert winners[6] in tuned(later.table().to_pylist(), 7)
    dry = replace(planned(axes={"n": 7}, measure={"seed": 9}), start_from=file)
    monkeypatch.setattr("farm.matrix.planning.plan_run", lambda *_: dry)
    print_plan(None)
    assert f"c={winners[6]['c']} " in capsys.readouterr().out

    command("best", file, "--format", "table", "-o", tmp_path / "table.json")
    text = (BENCHMARKS / "searchable.py").read_text()
    for name, wanted, edited in (("same", winners[6]["a"], text), ("edited", 1, text.replace("1e-4", "2e-4"))):
        (tmp_path / f"{name}.py").write_text(edited)
        names = {"__name__": name}
        exec(compile(edited, tmp_path / f"{name}.py", "exec"), names)
        names["time"] = type("Clock", (), {"sleep": (slept := []).append})
        with pytest.warns(UserWarning, match="tuned has changed") if name == "edited" else nullcontext():
            farm.tuned("table.json", key=["n"])(names["tuned"])(1, 100)
        assert slept == [pytest.approx((1e-4 if name == "same" else 2e-4) * (100 - wanted))]


def test_what_an_earlier_run_found_wrong_at_another_shape_is_no_start(planned, tmp_path):
    fast, slow = ({"a": a, "b": 1, "c": 1, "layout": "rows"} for a in (1, 2))
    rows = [(5, 1.0, fast), (5, 2.0, slow), (50, "wrong", fast)]
    names = {"benchmark": "searchable", "provider": "tuned"}
    file = write(tmp_path / "a.parquet", [candidate(us, one, params={"n": n}) | names for n, us, one in rows])
    start_from(plan := planned(axes={"n": 5}), file, pytest.fail)
    assert [one in map(json.loads, configs(plan)) for one in (fast, slow)] == [False, True]


def test_a_small_space_is_used_up_and_time_limits_a_large_one(client):
    small = matrix(
        axes={"n": 1}, tune={"tuned": {"a": [1, 2, 3, 4, 5], "b": [1, 4]}}, exclude=None, search={"cases": 9}
    )
    assert len(tuned(client.submit(small).table().to_pylist(), 1)) == 8
    rows = client.submit(matrix(axes={"n": 1}, search={"seconds": 1e-3})).table().to_pylist()
    assert len(tuned(rows, 1)) == 16 and any(row["finalist"] for row in rows)


def test_an_autotuned_kernel_is_tuned_over_its_own_list_or_over_ours(client):
    table = {"benchmark": f"{BENCHMARKS}/autotuned.py:double", "tune": {"triton": {"autotuned": "double_kernel"}}}
    ours = {"triton": {"autotuned": "double_kernel", "BLOCK": 8, "SLIP": [0, 1]}}
    rows = client.submit({"bench": [table | {"axes": {"n": 50}}, table | {"axes": {"n": 9}, "tune": ours}]}).table()
    assert [(json.loads(row["config"]).get("BLOCK"), row["status"]) for row in rows.to_pylist()] == [
        *((None, "ok"), (16, "untimed"), (32, "wrong"), (64, "untimed"), (1024, "skipped")),
        *((None, "ok"), (8, "untimed"), (8, "wrong")),
    ]


def test_an_autotuned_kernel_that_the_provider_does_not_launch_has_no_winner(client):
    table = {"benchmark": f"{BENCHMARKS}/autotuned.py:halved", "tune": {"plain": {"autotuned": "double_kernel"}}}
    rows = client.submit({"bench": [table | {"axes": {"n": 50}}]}).table().to_pylist()
    assert [row["status"] for row in rows] == ["error"] * 4
    assert all("did not launch double_kernel" in row["detail"] for row in rows)


def test_a_where_that_random_draws_hardly_ever_meet_is_refused(planned):
    space = {name: {"start": 1, "stop": 1000} for name in "ac"}
    with pytest.raises(BadInput, match=r"allow \d of 200,000 configs .* too few to search"):
        planned(tune={"tuned": space}, where="a == c and a % 50 == 0", exclude=None, search={"cases": 60})


def test_the_example_is_checked_in_the_interpreter(client):
    settings = {"m,n,k": [40, 70, 50], "BM": 64, "BN": [64, 128], "BK": 32, "num_warps": 4, "num_stages": 2}
    rows = client.submit(EXAMPLES / "tuning" / "matmul.toml", set=settings).table().to_pylist()
    assert [(row["status"], row["checked"]) for row in rows] == [("ok", True), ("untimed", True), ("untimed", True)]
