"""`farm.measure`, in the test's own process."""

import gc
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import autotuner, interpreter

import farm
from farm.errors import BadInput
from farm.measuring.flags import Flags
from farm.results.parquet import COLUMN_TYPES
from sites import by_provider

ON_EACH_DEVICE = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@triton.jit
def double_kernel(x, y, N: tl.constexpr):
    tl.store(y + tl.arange(0, N), 2 * tl.load(x + tl.arange(0, N)))


def doubled(x):
    y = torch.empty_like(x)
    double_kernel[(1,)](x, y, x.numel())
    return y


def measure(*args, **options):
    return by_provider(farm.measure(*args, **options).to_pylist())


@ON_EACH_DEVICE
def test_functions_get_a_workers_verdicts_and_columns(device):
    x, w, kept = torch.randn(32, 64, device=device), torch.randn(64, 16, device=device), []

    def stale(x, w):
        kept.extend([] if kept else [x @ w])
        return kept[0].clone()

    def declines(x, w):
        raise farm.Skip("not this shape")

    functions = {"torch": torch.mm, "mine": lambda x, w: (x[:, :, None] * w).sum(1), "off": lambda x, w: 1.01 * x @ w}
    functions |= {"stale": stale, "declines": declines, "raises": lambda x: x}
    table = farm.measure(functions, x, w, reference="torch", flops=2 * 32 * 64 * 16, name="mm", params={"n": 16})
    assert set(table.column_names) == {*COLUMN_TYPES, "param_n"}
    rows = by_provider(table.to_pylist())
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "wrong", "wrong", "skipped", "error"]
    mine = rows["mine"]
    assert (mine["checked"], mine["benchmark"], mine["param_n"], mine["mode"]) == (True, "mm", 16, "fwd")
    assert mine["speedup"] == rows["torch"]["median_us"] / mine["median_us"]
    assert mine["tflops"] == 2 * 32 * 64 * 16 / mine["median_us"] / 1e6
    assert (mine["timer"], bool(mine["gpu_name"])) == (("gpu", True) if device == "cuda" else ("wall", False))
    assert rows["off"]["median_us"] is None


def test_one_function_needs_no_name_inputs_or_reference():
    row = measure(lambda: time.sleep(0.002), device="cpu", max_samples=3)["<lambda>"]
    assert (row["status"], row["checked"], len(row["samples_us"])) == ("ok", False, 3)
    assert row["min_us"] >= 2000


@ON_EACH_DEVICE
def test_the_callers_tensors_are_left_as_they_were(device):
    model, x = torch.nn.BatchNorm1d(8, device=device), torch.randn(4, 8, device=device, requires_grad=True)
    y, cache = torch.randn(8, device=device), torch.ones(2, 8, device=device)
    before = [one.clone() for one in (x, y, *model.state_dict().values())]

    def frozen_weight(model, x):
        return model(x) + (model.weight - model.weight.detach())

    functions = {"torch": lambda model, x: model(x), "same": lambda model, x: model(x), "off": frozen_weight}
    rows = measure(functions, model, x, reference="torch", mode="fwd_bwd")
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "wrong"]
    functions = {"torch": lambda y: y.mul_(2) + 0, "own buffer": lambda y: cache[0].copy_(y.mul_(2))}
    assert measure(functions, y, reference="torch")["own buffer"]["status"] == "ok"
    assert all(map(torch.equal, before, (x, y, *model.state_dict().values())))
    assert x.grad is model.weight.grad is None
    assert cache.isfinite().all()


@ON_EACH_DEVICE
@pytest.mark.parametrize("ending", [None, KeyboardInterrupt])
def test_the_process_is_left_as_it_was(device, ending, capfd):
    def state():
        generators = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        hooks = interpreter.GridExecutor.__call__, autotuner.Autotuner._bench, triton.compiler.compile
        found = [generators, hooks, Flags.capture(), gc.isenabled(), dict(os.environ), torch.initial_seed()]
        if device == "cuda":
            found += [torch.cuda.get_rng_state().tolist(), torch.cuda.current_stream(), torch.cuda.memory_allocated()]
        return found

    def untidy(x):
        torch.set_float32_matmul_precision("medium")
        torch.rand(1, device=device), random.random(), numpy.random.rand()
        if ending:
            raise ending
        return x * 2

    x = torch.randn(64, device=device)
    measure({"torch": lambda x: x + x, "other": torch.neg}, x, reference="torch")  # which loads the check's kernels
    torch.manual_seed(123), random.seed(123), numpy.random.seed(123)
    gc.collect()
    gc.disable()
    try:
        before = state()
        try:
            assert measure({"torch": lambda x: x + x, "untidy": untidy}, x, reference="torch")["untidy"]["checked"]
        except KeyboardInterrupt:
            assert ending
        else:
            assert not ending
        assert state() == before
    finally:
        gc.enable()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_where_gradients_are_off_the_mode_is_inference(context):
    with context():
        x = torch.randn(8)
        rows = measure({"torch": torch.neg, "mine": lambda x: x * (torch.is_grad_enabled() - 1)}, x, reference="torch")
        assert not torch.is_grad_enabled()
    assert (rows["mine"]["mode"], rows["mine"]["status"], rows["mine"]["checked"]) == ("inference", "ok", True)


def test_the_callers_autocast_applies_to_each_call():
    layer, x = torch.nn.Linear(64, 8), torch.randn(4, 64)
    functions = {"torch": lambda layer, x: layer(x), "mine": lambda layer, x: layer(x.bfloat16())}
    with torch.autocast("cpu", torch.bfloat16):
        row = measure(functions | {"fp32": lambda layer, x: layer(x).float()}, layer, x, reference="torch")
        assert torch.is_autocast_enabled("cpu")
    assert [(one["status"], one["checked"]) for one in row.values()] == [("ok", True), ("ok", True), ("wrong", True)]


def test_a_triton_kernel_is_checked_and_timed_only_on_a_gpu():
    x = torch.randn(64, device="cuda" if torch.cuda.is_available() else "cpu")
    row = measure({"torch": lambda x: x + x, "triton": doubled}, x, reference="torch")["triton"]
    assert (row["status"], row["checked"]) == ("ok" if x.is_cuda else "untimed", True)


@ON_EACH_DEVICE
def test_a_function_that_ignores_one_input_is_wrong(device):
    x, w, kept = torch.randn(32, 64, device=device), torch.randn(16, 64, device=device), {}
    packed = {"torch": torch.nn.functional.linear, "mine": lambda x, w: x @ kept.setdefault("w", w.t().contiguous())}
    norm = {"torch": lambda layer, x: layer(x), "mine": lambda layer, x: torch.layer_norm(x, (64,), layer.weight)}
    scale = {"torch": torch.mul, "mine": lambda x, w: x * 1}
    for functions, inputs, place in (
        (packed, (x, w), "input[1]"),
        (norm, (torch.nn.LayerNorm(64, device=device), x), "input[0].bias"),
        (scale, (x, torch.ones(64, device=device)), "input[1]"),
    ):
        row = measure(functions, *inputs, reference="torch")["mine"]
        assert row["status"] == "wrong"
        assert row["detail"].startswith(f"its answer stays the same when only {place} changes")


def test_a_function_may_rely_on_a_property_of_its_inputs():
    z = torch.randn(64, 64, dtype=torch.float64)
    functions = {
        "solve": torch.linalg.solve,
        "cholesky": lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky(a)),
    }
    functions["transposed"] = lambda a, b: torch.linalg.solve(a.T, b)
    rows = measure(functions, z @ z.T + torch.eye(64), z, reference="solve")
    assert [(row["status"], row["checked"]) for row in rows.values()] == [("ok", True)] * 3


def test_a_jagged_tensor_is_checked():
    x = torch.nested.nested_tensor([torch.randn(3, 4), torch.randn(5, 4)], layout=torch.jagged)
    rows = measure({"torch": lambda x: x * 2, "same": lambda x: x + x, "off": lambda x: x * 3}, x, reference="torch")
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "wrong"]


def test_arrays_and_generators_among_the_inputs_are_put_back():
    array, generator = numpy.ones(3), torch.Generator().manual_seed(5)
    state = generator.get_state()
    measure(
        lambda array, generator: (numpy.multiply(array, 2, out=array), torch.rand(1, generator=generator)),
        array,
        generator,
        device="cpu",
    )
    assert array.tolist() == [1] * 3 and torch.equal(generator.get_state(), state)


def test_threads_take_turns():
    functions, x = dict.fromkeys(("torch", "same"), torch.nn.functional.dropout), torch.randn(4096)
    with ThreadPoolExecutor(3) as pool:
        tables = list(pool.map(lambda _: measure(functions, x, reference="torch"), range(6)))
    assert {row["status"] for rows in tables for row in rows.values()} == {"ok"}


def test_inputs_that_cannot_be_varied_are_compared_but_not_called_checked():
    x = torch.randn(8)
    rows = measure({"torch": lambda: -x, "same": lambda: 0 - x, "off": lambda: +x}, reference="torch", device="cpu")
    assert [(row["status"], row["checked"]) for row in rows.values()] == [("ok", False)] * 2 + [("wrong", True)]
    assert "tensors as inputs" in rows["same"]["warnings"][0]


@pytest.mark.parametrize(
    ("functions", "options", "message"),
    [
        ([abs], {}, "several by name"),
        ({"a": 1}, {}, "a name for a function, not for a value of type int"),
        ({1: abs}, {}, "name must be a string that is not empty, not 1"),
        ({"": abs}, {}, "name must be a string that is not empty, not ''"),
        (abs, {"seed": 2**70}, r"from 0 to 2\*\*63 - 1"),
        (abs, {"max_time": 1e12}, "below 1e9"),
        ({"torch": abs}, {"reference": "troch"}, "Did you mean 'torch'"),
        ({"torch": abs}, {"reference": abs}, "unknown provider"),
        (abs, {"mode": "forward"}, "unknown mode"),
        (abs, {"timer": "graph"}, "needs farm.run"),
        (abs, {"max_samples": 0}, "max_samples: must be a whole number"),
        (abs, {"tolerance": -1}, "tolerance must be"),
        (abs, {"bytes": "many"}, "bytes must be"),
        (abs, {"device": "meta"}, "not on meta"),
    ],
)
def test_bad_input_is_named(functions, options, message):
    with pytest.raises(BadInput, match=message):
        farm.measure(functions, torch.ones(1), **options)


@pytest.mark.gpu
def test_torchs_profiler_and_memory_record_work_before_during_and_after():
    def spin_us():
        row = measure({"spin": lambda: torch.cuda._sleep(1_000_000)})["spin"]
        return row["timer"], row["median_us"]

    def profiled(during=lambda: None):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            torch.cuda._sleep(1_000_000)
            torch.cuda.synchronize()
            found = during()
        return next(one.device_time for one in profile.events() if "spin_kernel" in one.name), found

    torch.empty(2**30, dtype=torch.uint8, device="cuda")
    peak, (timer, first_us) = torch.cuda.max_memory_allocated(), spin_us()
    assert torch.cuda.max_memory_allocated() == pytest.approx(peak, abs=2**21)
    near = pytest.approx(first_us, rel=0.25)  # a clock that counts cycles would be off by 2 or more
    assert (timer, profiled()[0], spin_us()) == ("gpu", near, ("gpu", near))
    assert profiled(spin_us) == (near, ("events", near))
