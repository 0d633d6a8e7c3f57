"""`farm best --format table` and `--most`, and `farm.tuned`."""

import itertools
import json
import math
import random
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl

import farm
from farm.analysis import few_configs
from farm.errors import BadInput
from farm.tuning.code_hashes import code_hashes
from made_up import candidate, write
from made_up import farm as command


def shape(m, config, dtype="float32", us=10.0, **columns):
    return candidate(us, config, finalist=True, params={"m": m, "dtype": dtype}, **{"gpu_name": None} | columns)


@pytest.fixture
def table(tmp_path):
    def written(*rows, code=None):
        command("best", write(tmp_path / "a.parquet", rows), "--format", "table", "-o", path := tmp_path / "a.json")
        found = json.loads(path.read_text())
        for card in found["cards"].values():
            card["code_hashes"] = code or {}
        path.write_text(json.dumps(found))
        return path

    return written


def test_a_function_gets_the_winner_of_the_nearest_shape_and_its_dtype(table):
    path = table(shape(64, {"B": 1}), shape(4096, {"B": 2}), shape(64, {"B": 3}, "float16"))

    @farm.tuned(path, key=["M"])
    def block(x, M=64, B=0):
        return B

    x = torch.ones(1)
    assert [block(x, m) for m in (64, 4096, 500, 520, 0, 10**9)] == [1, 2, 1, 2, 1, 2]
    assert (block(x), block(M=4096, x=x), block(x.half(), 4096), block(x, 64, 7), block(x, 64, B=8)) == (1, 2, 3, 7, 8)
    by_tensor = farm.tuned(path, key=lambda x: {"m": len(x)})(lambda x, B=0: B)
    assert by_tensor(torch.ones(3000)) == 2


def test_the_card_is_the_tensors_and_an_unknown_one_is_named_once(table, monkeypatch):
    path = table(shape(1, {"B": 1}, gpu_name="NVIDIA H200"), shape(1, {"B": 2}, gpu_name="NVIDIA A100", run_id="run2"))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"NVIDIA {['A100', 'H200', 'L4'][device.index]}")
    on = [SimpleNamespace(is_cuda=True, dtype=torch.float32, device=torch.device("cuda", at)) for at in range(3)]
    block = farm.tuned(path, key=["m"])(lambda x, m, B=0: B)
    with pytest.warns(UserWarning, match="no winners for NVIDIA L4.*takes its defaults") as said:
        assert [block(x, m) for m in (1, 2) for x in on] == [2, 1, 0] * 2
    assert len(said) == 1 and said[0].filename == __file__
    with pytest.warns(UserWarning):
        assert farm.tuned(path, defaults={"B": 9})(lambda x, B: B)(on[2]) == 9
    with pytest.warns(UserWarning, match="having no defaults"):
        assert farm.tuned(path)(lambda x, B: B)(on[2]) in (1, 2)


@triton.jit
def offset(block):
    return tl.program_id(0) * block


@triton.jit
def fill(x_ptr, m, SCALE: tl.constexpr, B: tl.constexpr = 4):
    at = offset(B) + tl.arange(0, B)
    tl.store(x_ptr + at, SCALE * B, at < m)


def test_a_kernel_is_launched_with_its_winner_until_what_it_calls_changes(table):
    def launched(code):
        kernel = farm.tuned(table(shape(20, {"B": 16, "num_warps": 2}, gpu_name=name), code=code), key=["m"])(fill)
        x = torch.zeros(20, device=device)
        triton.heuristics({"SCALE": lambda _: 1})(kernel)[lambda meta: (triton.cdiv(20, meta["B"]),)](x, 20)
        kernel[(5,)](y := torch.zeros_like(x), m=20, SCALE=1)
        return {*x.tolist(), *y.tolist()}

    device, name = ("cuda", torch.cuda.get_device_name()) if torch.cuda.is_available() else ("cpu", None)
    assert code_hashes(fill).keys() == {"fill", "offset"}
    assert launched(code_hashes(fill)) == {16}
    with pytest.warns(UserWarning, match="offset has changed"):
        assert launched(code_hashes(fill) | {"offset": ["0"]}) == {4}


def test_torch_compile_traces_it_whole(table):
    @farm.tuned(table(shape(4, {"B": 2}), shape(400, {"B": 3})), key=["m"])
    def scale(x, m, B=1):
        return x * B

    compiled = torch.compile(lambda x: scale(x, x.shape[0]) + 10 * scale(x, 400), fullgraph=True, backend="eager")
    assert [compiled(torch.ones(m))[0] for m in (4, 400, 5)] == [32, 33, 32]
    other = farm.tuned(table(shape(4, {"B": 7})), key=lambda x, m: {"m": len(x)})(scale.__wrapped__)
    assert other.__code__ is not scale.__code__  # or they would share one limit of compilations
    compiled = torch.compile(other, fullgraph=True, dynamic=True, backend="eager")
    assert compiled(torch.ones(4), 4)[0] == 7
    third = farm.tuned(table(shape(4, {"B": 9})), key=["m"])(scale.__wrapped__)
    compiled = torch.compile(lambda function, x: function(x, 4), fullgraph=True, backend="eager")
    assert [compiled(one, torch.ones(1)) for one in (scale, third)] == [2, 9]


def test_it_imports_nothing_heavy(table):
    code = "import farm, sys; assert farm.tuned(sys.argv[1])(lambda B=0: B)() == 5; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, table(shape(1, {"B": 5}))], text=True).split()
    assert {"torch", "triton", "numpy", "pyarrow", "msgspec", "click"}.isdisjoint(loaded)


def test_mistakes_are_named(table, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def block(m, n=1, B=0):
        return B

    def in_the_wrong_order():
        @triton.jit
        @farm.tuned(path)
        def kernel(C: tl.constexpr = 1):
            pass

    path = table(shape(1, {"C": 1}))
    (cut := tmp_path / "cut.json").write_text(path.read_text()[:50])
    (records := tmp_path / "records.json").write_text(
        command("best", tmp_path / "a.parquet", "--format", "json").stdout
    )
    for use, words in [
        (lambda: farm.tuned(block), "table must be a path"),
        (lambda: farm.tuned(path, key="m"), "key must be a list"),
        (lambda: farm.tuned(tmp_path / "none.json")(block), "No such file"),
        (lambda: farm.tuned(cut)(block), "is not JSON"),
        (lambda: farm.tuned(records)(block), "not a table of winners"),
        (lambda: farm.tuned(path, key=["k"])(block), "unknown argument of block 'k'"),
        (lambda: farm.tuned(path, key=["n"])(block), "unknown parameter 'n'"),
        (lambda: farm.tuned(path, key=["m"])(block)(1), "sets C, which block does not take"),
        (lambda: farm.tuned(path, key=["m"])(block)(torch.ones(1)), "m of block is a tensor"),
        (lambda: farm.tuned(path, key=lambda m: (m,))(block)(1), "must return a dict"),
        (lambda: farm.tuned(path, defaults={"b": 1})(block), "Did you mean 'B'"),
        (in_the_wrong_order, "above triton.jit"),
    ]:
        with pytest.raises(BadInput, match=words), warnings.catch_warnings(action="error"):
            use()
    mixed = write(tmp_path / "b.parquet", [shape(1, {"B": 1}), shape(1, {"B": 1}, mode="bwd")])
    assert "choose with --mode" in command("best", mixed, "--format", "table", "-o", path, expect=2).stderr
    assert "will not notice" in command("best", mixed, "--format", "table", "--mode", "bwd").stderr
    assert "overwritten" in command("best", mixed, "-o", mixed, expect=2).stderr
    assert json.loads(path.read_text())["cards"]


def test_most_takes_the_configs_that_lose_least_together(tmp_path):
    """B=0 is the best single config, and in no best pair. B=3 would be, if it were not wrong on one shape."""
    times = {0: [12, 12, 12, 12], 1: [10, 11, 30, 30], 2: [30, 30, 10, 10], 3: [9, 9, 9, "wrong"], 4: [20, 10, 30, 30]}
    rows = [shape(m, {"B": block}, us=us, noise=0) for block, own in times.items() for m, us in enumerate(own)]
    file = write(tmp_path / "a.parquet", rows)
    for most, blocks, words in [
        (1, [0] * 4, "lose 20.0%"),
        (2, [1, 1, 2, 2], "10.0% at worst (m=1"),
        (9, [1, 4, 2, 2], "0.0%"),
    ]:
        done = command("best", file, "--most", most, "--format", "json")
        assert [one["config"]["B"] for one in json.loads(done.stdout)] == blocks
        assert words in done.stderr
    apart = write(tmp_path / "b.parquet", [shape(1, {"B": 1}), shape(2, {"B": 2})])
    assert "none of the chosen configs was timed here" in command("best", apart, "--most", 1).stdout


def test_exchanging_comes_near_the_exact_choice(monkeypatch):
    costs = few_configs.np.array(
        [[random.Random(f"{row} {shape}").random() for shape in range(12)] for row in range(25)]
    )

    def total(rows):
        return costs[list(rows)].min(axis=0).sum()

    exact = min(map(total, itertools.combinations(range(25), 3)))
    assert math.isclose(total(few_configs._least_costly(costs, 3)), exact)
    monkeypatch.setattr(few_configs, "_MOST_STEPS", 0)
    assert total(few_configs._least_costly(costs, 3)) < 1.2 * exact
