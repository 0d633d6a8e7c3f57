import os
import shutil
import signal
import sys
import tomllib
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import farm
import made_up
from farm.adapters.modules import import_file
from farm.capture import compat, notation
from farm.capture.recording import structure
from farm.capture.replay.arguments import make_arguments
from farm.capture.saved import ANSWERS, FIXED_PRECISION, FORWARDS
from farm.errors import BadInput
from farm.measuring.benchmark_group import BenchmarkGroup
from farm.measuring.devices import Device
from farm.measuring.protocol import Failure
from sites import BENCHMARKS

pytestmark = pytest.mark.xdist_group("capture")

MINE = """
mine = farm.operator("aten.mm")


@mine.provider("transposed")
def transposed(a, b):
    return (b.T @ a.T).T
"""


class Host(Device):
    torch_device = torch.device("cpu")


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """From a shell script, into another folder, whose operators' file has a provider already."""
    folder = tmp_path_factory.mktemp("capture")
    shutil.copytree(BENCHMARKS / "captured", folder / "program")
    (out := folder / "out").mkdir()
    (out / "m_operators.py").write_text(
        f"from pathlib import Path\nimport farm\nHERE = Path(__file__).parent\n{MINE}", "utf-8"
    )
    script = f"cd {folder}/program && exec {sys.executable} -m train hunter2 > printed"
    arguments = ["capture", "-o", out / "m.toml", "--steps", "2", "--", "sh", "-c", script]
    done = made_up.farm(*arguments, expect=128 + signal.SIGKILL, env={"TRITON_INTERPRET": "1"})
    text, calls = (out / "m.toml").read_text(), defaultdict(dict)
    for table in tomllib.loads(text)["bench"]:
        calls[table["benchmark"].partition(":")[2]] = {entry["args"]: entry["calls"] for entry in table["include"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        operators = import_file("captured_operators", out / "m_operators.py")
        yield SimpleNamespace(folder=folder, text=text, calls=calls, notices=done.stderr, operators=operators)


def verdict(benchmark, args, provider=None):
    group, case = (
        BenchmarkGroup(benchmark, {"args": args}, 0, Host()),
        (provider or benchmark.reference_name, "fwd", "{}"),
    )
    group.find_truth("fwd", is_last_try=True)
    try:
        checked = group.check(*case, "wall", "warm")
        group.sample(*case, 2, 0.05, lambda: 0)
    except Failure as failure:
        return failure.status
    return "ok" if checked.checked else "unchecked"


def test_a_killed_program_leaves_the_calls_of_its_step_from_every_thread_and_process(captured):
    calls = captured.calls
    assert (captured.folder / "program" / "printed").read_text() == "trained hunter2\n"
    assert calls["erf"] == calls["sinh"] == {"f32[8, 6]": 1}
    assert calls["embedding"] == {"f32[5000, 8], i64[2, 6].integers(0, 5000)": 1}
    assert calls["mul"]["f32[8, 6], other=0.12"] == 19
    assert calls["mine"] == {"f32[8, 6].storage(0), f32[6, 5].strides(1, 6).storage(0)": 1}
    assert calls["atan2_out"] == {"f32[8, 6], same(self), f32[8, 6]": 1}
    assert calls["farm_test_segment_sums"] == {"f32[8, 6], i64[3].offsets(0, 8)": 1}
    assert calls["take"] == {"f32[8, 6], i64[16].distinct(32), f32[16], BLOCK=16, grid=[1]": 1}
    (attention,) = calls["_scaled_dot_product_flash_attention_for_cpu_backward"]
    assert "bf16[6, 6].mask(upper=0, fill='-inf')" in attention and ".saved()" in attention
    assert not {"t", "view", "aten_slice", "unsqueeze", "empty", "detach", "linear", "stack"} & calls.keys()
    for text in (captured.text, captured.notices):
        assert "Cannot be replayed: aten._to_sparse, 1 call: it has a sparse" in text


def test_no_token_and_no_argument_of_the_program_is_stored(captured):
    for text in (captured.text, Path(captured.operators.__file__).read_text()):
        assert "4321" not in text and "hunter2" not in text


def test_every_call_replays_and_is_checked(captured):
    found = defaultdict(set)
    for name, calls in captured.calls.items():
        for args in calls if name != "take" or not torch.cuda.is_available() else ():
            found[verdict(getattr(captured.operators, name), args)].add(name)
    assert found.keys() == {"ok", "unchecked"}
    assert found["unchecked"] <= {"ones", "ones_like", "arange", "scalar_tensor"}
    assert {"_foreach_addcdiv__ScalarList", "max_pool2d_with_indices_backward", "farm_test_scaled"} <= found["ok"]
    assert tomllib.loads(captured.text)["sources"] == ["../program/segments.py", "../program/train.py"]


def test_providers_survive_a_capture_and_are_judged(captured):
    benchmark, (args,) = captured.operators.mine, captured.calls["mine"]
    benchmark.provider("halved")(lambda a, b: a @ b / 2)
    assert [verdict(benchmark, args, name) for name in ("transposed", "halved")] == ["ok", "wrong"]
    inputs = benchmark(args)
    assert inputs.args[0].data_ptr() == inputs.args[1].data_ptr()
    assert (inputs.flops["fwd"], inputs.bytes["fwd"]) == (2 * 8 * 6 * 5, 4 * (48 + 30 + 40))


def test_a_capture_replaces_only_its_own_files_and_says_why_it_wrote_none(tmp_path):
    (tmp_path / "mine.toml").write_text("name = 'mine'")
    (tmp_path / "b_operators.py").write_text("x = 1")
    for output, command, code, words in (
        ("mine.toml", ["true"], 2, "so it stays"),
        ("b.toml", ["true"], 2, "b_operators.py is not a file that"),
        ("train.py", ["true"], 2, "name a .toml file"),
        ("a.toml", ["no_such_program"], 2, "cannot run no_such_program"),
        ("a.toml", ["true"], 2, "No process was seen to call torch"),
        ("a.toml", ["sh", "-c", "exit 7"], 7, "was not written"),
        ("a.toml", ["sh", "-c", f"sleep 0.3; kill -TERM {os.getpid()}; exec sleep 60"], 128 + 15, "was not written"),
    ):
        assert words in made_up.farm("capture", "-o", tmp_path / output, "--", *command, expect=code).stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "mine.toml": "name = 'mine'",
        "b_operators.py": "x = 1",
    }


def replayed(values, like):
    layout = notation.Tensor(str(like.dtype).removeprefix("torch."), tuple(like.shape), values=values)
    return make_arguments(notation.parse(notation.spell({"x": layout}, ["x"]), ["x"]))["x"]


def test_masks_and_offsets_keep_their_structure():
    full, columns = torch.ones(2, 1, 20, 20, dtype=torch.bool), torch.arange(20)
    causal = full.tril()
    for mask in (causal, ~causal, causal.triu(-3), full[..., :8, :].tril(12), full & (columns < 15), full, ~full):
        assert torch.equal(replayed(structure.of_mask(mask), mask), mask)
    padded = causal & (columns >= 5)
    bias = torch.zeros(full.shape).masked_fill(~padded, torch.finfo(torch.float32).min)
    assert (replayed(structure.of_additive_mask(bias), bias) != bias).float().mean() < 0.05
    ends = torch.tensor([16, 16, 96, 128], dtype=torch.int32)
    assert replayed(structure.of_group_ends(ends), ends).tolist() == [32, 64, 96, 128]
    for given in (
        [5, 900, 31, 77],
        [0, 1, 2, 3],
        [3, 4, 5, 6],
        [2, 0, 1, 3],
        [-1, 6, 6, 2],
        [7, 7, 7, 7],
        [-9, -9, -5, -7],
    ):
        made = replayed(structure.of_integers(torch.tensor(given), ()), torch.tensor(given)).tolist()
        assert min(*given, 0) <= min(made) and max(made) <= max(*given, 0), given
        assert len(set(made)) == 4 or len(set(given)) < 4


def test_the_notation_reads_back_and_is_never_run():
    layer = (notation.Tensor("float32", (4, 2), (1, 4)), notation.Tensor("bfloat16", (), place="cpu"))
    arguments = {"a": layer * 40, "b": layer * 40, "from": -float("inf"), "c": (), "d": "it's", "e": notation.Same("a")}
    text = notation.spell(arguments, list(arguments))
    assert len(text) < 120 and notation.parse(text, list(arguments)) == arguments
    for args in ("__import__('os').getpid()", "f32[-1]", "f33[2]", "f32[2].strides(1, 1)", "f32[2", "", "f32[2], x=1"):
        with pytest.raises(BadInput, match="args: "):
            farm.operator("aten.neg")(args)


def test_every_backward_operator_gets_all_that_its_forward_needs():
    """Most of them run only on a GPU, so this goes by their schemas."""
    for name in (*ANSWERS, *FIXED_PRECISION):
        assert hasattr(torch.ops.aten, name)
    for name, forward in FORWARDS.items():
        given = {one.name for one in compat.arguments_of(getattr(torch.ops.aten, name).default)}
        assert {*forward.outputs.split(), *forward.renamed.values()} - {"-"} <= given, name
        known = {*given, *forward.renamed, *forward.constants, "output_size", *(["weight"] * ("bag" in name))}
        wanted = compat.arguments_of(getattr(torch.ops.aten, forward.operator).default)
        assert {one.name for one in wanted if one.default is ...} <= known, name
    with pytest.raises(farm.Skip, match="cannot run it on this worker's device"):
        farm.operator("aten._scaled_dot_product_flash_attention")("f16[1, 2, 8, 16], same(query), same(query)")
