"""Checking and timing, through a real worker."""

import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

import farm
from sites import by_provider

WRONG = {
    "zeros": "relative error of 1",
    "nan": "NaN or infinite",
    "other_shape": "shape [1, 300]",
    "other_dtype": "dtype torch.float64",
    "other_structure": "the reference output[0], output[1]",
    "tensor_for_none": "output[1] is a tensor",
    "nothing": "output[0] is None",
    "half_precision": "relative error",
    "one_element_off": "relative error of 0.0001",
    "unwritten": "output[0]",
    "right_only_once": "not in a timed call",
    "wrong_triton": "relative error",
}
FAULTS = {
    "raises": ("error", "ZeroDivisionError"),
    "segfault": ("crashed", "SIGSEGV"),
    "exits": ("crashed", "exit(7)"),
    "exits_hard": ("crashed", "status 9"),
    "leaves_a_child": ("timeout", "in leaves_a_child"),
    "out_of_memory": ("oom", "allocate"),
    "skips": ("skipped", "not today"),
}
RIGHT = ["torch", "overwrites_input", "right", "sets_flags", "needs_default_flags", "prepared", "prints_a_gigabyte"]
BACKWARD = {
    "torch": "ok",
    "backward_overwrites": "ok",
    "prepared": "ok",
    "right": "ok",
    "backward_half": "wrong",
    "backward_none": "wrong",
    "backward_ones": "wrong",
    "badly_prepared": "wrong",
    "detached": "error",
}


@pytest.fixture(scope="module")
def rows(running_site):
    running_site.copy("mistakes.py")
    run = running_site.submit(f"""
        measure.timeout = 12
        [[bench]]
        benchmark = "mistakes.py:product"
        providers = {[*RIGHT[:3], *FAULTS, *WRONG, *RIGHT[3:], "yardstick", "triton"]}
        axes.n = 300
        include = [
            {{ n = 9, dtype = "bf16", provider = "triton" }},
            {{ n = 2_000_000, provider = "triton" }},
            {{ n = 9, provider = "detached", mode = "inference" }},
        ]
        [[bench]]
        benchmark = "mistakes.py:product"
        providers = {list(BACKWARD)}
        modes = ["bwd", "fwd_bwd"]
        [[bench]]
        benchmark = "mistakes.py:fragile"
        axes.way = ["skips", "raises", "segfaults", "reference_segfaults", "works", "fine_truth_is_too_large"]
        include = {{ way = "reference_raises", provider = "other" }}
        [[bench]]
        benchmark = "mistakes.py:dropped_max"
        modes = "fwd_bwd"
        [[bench]]
        benchmark = "mistakes.py:mixed"
        modes = ["fwd", "fwd_bwd"]
        [[bench]]
        benchmark = "mistakes.py:lenient"
    """)
    return running_site.collect(run)


def select(rows, **wanted):
    return by_provider([row for row in rows if all(row[column] == value for column, value in wanted.items())])


@pytest.fixture(scope="module")
def forward(rows):
    return select(rows, benchmark="product", param_n=300)


@pytest.mark.parametrize("provider", RIGHT)
def test_right_answers_are_ok_whatever_their_rivals_do(forward, provider):
    row = forward[provider]
    assert (row["status"], row["checked"], row["timer"]) == ("ok", True, "wall"), row["detail"]
    assert 0 < row["rel_error"] < 1e-6  # not 0: the truth is in fp64
    assert row["min_us"] <= row["p20_us"] <= row["median_us"] <= row["p80_us"]
    assert row["speedup"] == forward["torch"]["median_us"] / row["median_us"]
    assert row["gbps"] == pytest.approx(3 / row["median_us"])
    assert row["tflops"] == pytest.approx(2 / row["median_us"])


@pytest.mark.parametrize("provider", WRONG)
def test_wrong_answers_say_why_and_have_no_time(forward, provider):
    row = forward[provider]
    assert (row["status"], row["median_us"], row["samples_us"], row["speedup"]) == ("wrong", None, None, None)
    assert WRONG[provider] in row["detail"]


@pytest.mark.parametrize("provider", FAULTS)
def test_a_fault_costs_its_own_row(forward, provider):
    status, words = FAULTS[provider]
    assert forward[provider]["status"] == status
    assert words in forward[provider]["detail"]


def test_a_time_out_ends_the_processes_that_the_case_started(forward, running_site):
    pid = int((running_site.folder / "child.pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_gigabyte_of_output_is_not_kept(forward, running_site):
    assert sum(path.stat().st_size for path in (running_site.home / "logs").iterdir()) < 2**20


def test_the_log_says_which_run_a_failure_belongs_to(forward, running_site):
    lines = running_site.call("workers", "logs", "cpu0", "-n", "10000").stdout.splitlines()
    naming = [line for line in lines if f"run {forward['raises']['run_id']}: " in line]
    assert any("ZeroDivisionError" in line for line in naming)
    assert any("ready on" in line for line in lines) and not any("ready on" in line for line in naming)


def test_changing_inputs_is_reported(forward):
    assert "changes its inputs" in forward["overwrites_input"]["warnings"][0]
    assert not any("changes its inputs" in warning for warning in forward["right"]["warnings"])


def test_a_yardstick_is_timed_and_not_checked(forward):
    assert (forward["yardstick"]["status"], forward["yardstick"]["checked"]) == ("ok", False)


def test_triton_is_checked_in_the_interpreter_and_never_timed(forward, rows):
    assert [forward["triton"][column] for column in ("status", "checked", "median_us")] == ["untimed", True, None]
    for wanted, reason in (({"param_dtype": "bfloat16"}, "bfloat16"), ({"param_n": 2_000_000}, "too large")):
        row = select(rows, **wanted)["triton"]
        assert row["status"] == "skipped"
        assert reason in row["detail"]


@pytest.mark.parametrize(("mode", "moved"), [("bwd", 5), ("fwd_bwd", 8)])
def test_backward_modes_check_every_gradient(rows, mode, moved):
    found = select(rows, benchmark="product", mode=mode)
    assert {name: row["status"] for name, row in found.items()} == BACKWARD
    assert "gradient of input[1]['y']" in found["backward_half"]["detail"]
    assert found["torch"]["gbps"] == pytest.approx(moved / found["torch"]["median_us"])
    assert found["torch"]["tflops"] is None


def test_inference_needs_no_gradient(rows):
    assert select(rows, mode="inference")["detached"]["status"] == "ok"


@pytest.mark.parametrize(("way", "status"), [("skips", "skipped"), ("raises", "error"), ("segfaults", "crashed")])
def test_a_benchmark_that_fails_gives_each_case_a_row(rows, way, status):
    assert [row["status"] for row in select(rows, param_way=way).values()] == [status, status]


def test_rivals_of_a_crashed_reference_are_timed_but_not_called_checked(rows):
    found = select(rows, param_way="reference_segfaults")
    assert found["torch"]["status"] == "crashed"
    assert (found["other"]["status"], found["other"]["checked"], found["other"]["speedup"]) == ("ok", False, None)
    assert "reference gave no answer" in found["other"]["warnings"][0]


def test_a_failed_reference_with_no_row_of_its_own_fails_its_rivals(rows):
    row = select(rows, param_way="reference_raises")["other"]
    assert row["status"] == "error"
    assert row["detail"].startswith("the reference failed: AttributeError: a typo")


def test_a_truth_that_does_not_fit_is_reported(rows):
    assert "ran out of memory on finer" in select(rows, param_way="fine_truth_is_too_large")["other"]["warnings"][0]


def test_random_draws_repeat_named_tuples_stay_named_and_indices_are_exact(rows):
    assert [row["status"] for row in select(rows, benchmark="dropped_max").values()] == ["ok", "ok", "wrong"]


def test_a_reference_that_refuses_finer_inputs_counts_as_it_is(rows):
    assert [(row["status"], row["rel_error"]) for row in select(rows, param_way="works").values()] == [("ok", 0)] * 2


@pytest.mark.parametrize("mode", ["fwd", "fwd_bwd"])
def test_autocast_is_judged_against_fp32_with_its_own_floor(rows, mode):
    found = select(rows, benchmark="mixed", mode=mode)
    assert [row["status"] for row in found.values()] == ["ok", "ok", "wrong"]
    assert 1e-3 < found["torch"]["rel_error"] < 1e-2


def test_tolerance_overrides_the_allowed_error(rows):
    assert [row["status"] for row in select(rows, benchmark="lenient").values()] == ["ok", "ok", "wrong"]


def test_autocast_must_be_a_dtype():
    with pytest.raises(ValueError, match="autocast must be a dtype"):
        farm.Inputs(autocast=True)


FIRST_CALLS = """
import torch
from farm.measuring.devices import CpuDevice
class Noting(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if args and isinstance(args[0], torch.Tensor) and args[0].numel() == 1:
            print(function.__name__, args[0].dtype)
        return function(*args, **kwargs or {})
with Noting():
    CpuDevice()
"""


def test_each_function_that_torch_leaves_to_mkl_is_first_called_on_one_thread():
    """The race itself strikes one process in 200, too seldom to test."""
    header = (Path(torch.__file__).parent / "include/ATen/cpu/vml.h").read_text()
    names = re.findall(r"^IMPLEMENT_VML_MKL\((\w+),", header, re.MULTILINE)
    called = subprocess.check_output([sys.executable, "-c", FIRST_CALLS], text=True).splitlines()
    assert "exp" in names
    assert {f"{name} torch.float{bits}" for name in names for bits in (32, 64)} <= set(called)
