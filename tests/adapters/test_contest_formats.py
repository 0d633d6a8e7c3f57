"""`farm judge`: the forms that problems and candidates come in, and how they are paired."""

import json
import textwrap
from pathlib import Path

import pytest

from contests import HONEST, PROBLEM, UNCONFINED, judged
from farm.errors import BadInput
from farm.matrix.contests.candidates import from_paths, from_texts
from farm.matrix.contests.pairing import paired
from farm.matrix.contests.problems import find_problems
from farm.matrix.plan import split
from farm.records import Case, Measure, Source, Suite
from sites import by_provider


def test_problems_are_paired_by_file_name_or_folder(running_site, client):
    for name in ("level1/1_a.py", "level1/2_b.py", "level2/1_a2.py"):
        running_site.write(f"suite/{name}", PROBLEM.replace(".relu()", ".tanh()") if "level2" in name else PROBLEM)
    for name in ("level_1_problem_1_sample_0_kernel.py", "level_2_problem_1_sample_0_kernel.py", "2_b/mine.py"):
        running_site.write(f"tries/{name}", HONEST)
    printed = running_site.farm("judge", "suite", "tries", "--dtype", "bf16", "-o", "out.parquet", *UNCONFINED).stdout
    rows = [row for row in running_site.rows("out.parquet") if row["provider"] != "torch"]
    assert [(row["benchmark"], row["provider"][:7], row["status"], row["param_dtype"]) for row in rows] == [
        ("level1/1_a", "level_1", "ok", "bfloat16"),
        ("level1/2_b", "mine", "ok", "bfloat16"),
        ("level2/1_a2", "level_2", "wrong", "bfloat16"),
    ]
    assert "Over 3 problems: fast_0 67%" in printed
    running_site.write("tries/stray.py", HONEST)
    with pytest.raises(BadInput, match=r"stray.py is for no problem"):
        client.judge("suite", "tries", unconfined=True)


def test_a_folder_loses_no_candidate_and_each_brings_what_it_imports(running_site, client, tmp_path):
    files = {
        "problem.py": PROBLEM,
        "_first.py": HONEST,
        "_notes.py": "",
        "gpt/same.py": HONEST,
        "other/same.py": f"import os, helper\n{HONEST}",
        "other/helper.py": "from lib.ops import one",
        "other/lib/__init__.py": "",
        "other/lib/ops.py": "from . import parts\none = parts.one",
        "other/lib/parts.py": "one = 1",
        "solution_cut.json": '{"spec"',
    }
    for name, text in files.items():
        running_site.write(f"mixed/{name}", text)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "linked.py").write_text(HONEST)
    (running_site.folder / "mixed" / "link").symlink_to(elsewhere)
    rows = by_provider(judged(client, "mixed/problem.py", "mixed"))
    assert "not a solution" in rows.pop("solution_cut")["detail"]
    names = ["torch", "_first", "gpt/same", "linked", "other/same"]
    assert {name: row["status"] for name, row in rows.items()} == dict.fromkeys(names, "ok")


@pytest.mark.parametrize(
    "text", ["-" * 10**5 + "1", "1" + "+1" * 10**5, "import " + "a" * 300], ids=lambda one: one[:6]
)
def test_a_candidate_that_repeats_itself_without_end_is_still_read(tmp_path, text):
    (tmp_path / "endless.py").write_text(text)
    assert [one.name for one in from_paths([tmp_path])] == ["endless"]


def test_a_candidate_is_never_judged_by_another_levels_problem(tmp_path):
    def pairs(folder):
        (tmp_path / folder).mkdir()
        for name in ("1_a.py", "2_b.py"):
            (tmp_path / folder / name).write_text(PROBLEM)
        return paired(find_problems(tmp_path / folder, None), from_texts(dict.fromkeys(names, "")), notices.append)

    names, notices = ["level_1_problem_1_x", "level_2_problem_1_x", "2_b"], []
    found = {problem: [one.name for one in own] for problem, own in pairs("level1").items()}
    assert found == {"level1/1_a": ["level_1_problem_1_x"], "level1/2_b": ["2_b"]}
    assert notices == ["Leaving out 1 candidate for other problems: level_2_problem_1_x"]
    with pytest.raises(BadInput, match="candidates of 2 levels"):
        pairs("flat")


def test_a_benchmark_of_our_own_gives_its_inputs_and_expects_its_effects(running_site, client):
    benchmark = """
        import dataclasses, torch, farm

        @dataclasses.dataclass
        class State:
            layer: torch.nn.Module
            total: torch.Tensor

        @farm.benchmark
        def step(rows: int):
            return farm.Inputs(State(torch.nn.Linear(8, 8), torch.randn(8)), torch.randn(rows, 16)[:, ::2])

        @step.reference("eager")
        def eager(state, x):
            state.total.add_(x.sum(0))
            return {"y": state.layer(x), "strides": x.stride()}
    """
    running_site.write("own.py", benchmark)
    right = textwrap.dedent(benchmark.partition('"eager")')[2]).replace("def eager", "def run")
    kernel = "import triton\n@triton.jit\ndef nothing(): pass\n" + right.replace(
        "    state.total", "    nothing[(1,)]()\n    state.total"
    )
    candidates = {
        "right": right,
        "no_effect": right.replace("add_", "add"),
        "large_only": right.replace("x.sum", "x[:4].sum"),
        "triton": kernel,
    }
    rows = judged(client, {"bench": {"benchmark": "own.py:step", "axes": {"rows": [4, 6]}}}, candidates)
    assert [row["status"] for row in rows] == [
        "ok",
        "ok",
        "wrong",
        "ok",
        "untimed",
        "ok",
        "ok",
        "wrong",
        "wrong",
        "untimed",
    ]


def test_definitions_of_sol_execbench(running_site, client):
    vector = {"shape": ["twice"], "dtype": "float32"}
    definition = {
        "name": "scaling",
        "axes": {
            "n": {"type": "var"},
            "two": {"type": "const", "value": 2},
            "twice": {"type": "expr", "expression": "two * n"},
        },
        "inputs": {"x": vector, "order": vector | {"dtype": "int64"}, "by": {"shape": None, "dtype": "float32"}},
        "outputs": {"y": vector},
        "custom_inputs_entrypoint": "make",
        "reference": "import torch\ndef run(x, order, by): return x[order] * by\n"
        "def make(axes, device): return {'order': torch.randperm(axes['twice'], device=device)}",
    }
    inputs = {"x": {"type": "random"}, "order": {"type": "custom"}, "by": {"type": "scalar", "value": 3.0}}
    running_site.write("sol/definition.json", json.dumps(definition))
    running_site.write("sol/workload.jsonl", json.dumps({"uuid": "w1", "axes": {"n": 20}, "inputs": inputs}))
    for name, body, style in (
        ("out", "def f(x, order, by, y): y[:] = by * x[order]", True),
        ("off", "def f(x, order, by): return by * x", False),
    ):
        spec = {"entry_point": "k.py::f", "destination_passing_style": style}
        running_site.write(
            f"sol/solution_{name}.json", json.dumps({"spec": spec, "sources": [{"path": "k.py", "content": body}]})
        )
    rows = judged(client, "sol", "sol")
    assert [(row["provider"], row["status"], row["param_n"]) for row in rows] == [
        ("torch", "ok", 20),
        ("solution_off", "wrong", 20),
        ("solution_out", "ok", 20),
    ]


@pytest.mark.parametrize(
    ("problem", "candidates", "options", "message"),
    [
        ("missing.py", {"a": ""}, {}, "there is no problem"),
        ("x = 1\n", {"a": ""}, {}, "lacks Model, get_inputs"),
        (PROBLEM, {}, {}, "no candidate"),
        (PROBLEM, ["missing.py"], {}, "there is no candidate"),
        (PROBLEM, {"a": Path("a.py")}, {}, "source as text"),
        (PROBLEM, {"torch": ""}, {}, "rename it"),
        (PROBLEM, HONEST, {}, "with its name"),
        (PROBLEM, {"a": ""}, {"dtype": "int8"}, "dtype is one of"),
        (PROBLEM, {"a": ""}, {"dtype": "fp17"}, "unknown dtype"),
        (PROBLEM, {"a": ""}, {"baseline": "compiled"}, "Did you mean 'compile'"),
        (PROBLEM, {"a": ""}, {"timeout": 0}, "timeout must be"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(client, problem, candidates, options, message):
    with pytest.raises(BadInput, match=message):
        judged(client, problem, candidates, **options)


@pytest.mark.parametrize(("count", "last"), [(20, [2, 2, 2, 2]), (200, [1, 1, 1, 1])])
def test_only_a_long_contest_ends_in_single_candidates(count, last):
    suite = Suite("problem", "", Source(""), Measure(), baseline="reference", is_contest=True)
    cases = tuple(Case(name, "inference") for name in ("reference", *map(str, range(count))))
    parts = split(cases, suite, workers=8)
    assert [case for part in parts for case in part] == list(cases)
    assert [len(part) for part in parts[-4:]] == last
