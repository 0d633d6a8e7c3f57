"""The whole farm on a real card."""

import json
import subprocess
import sys

import pytest

from sites import by_provider

pytestmark = pytest.mark.gpu


def test_submit_start_collect_gives_checked_and_timed_triton_rows(site):
    run = site.submit("""
        [[bench]]
        benchmark = "layernorm"
        providers = ["triton", "torch"]
        modes = ["fwd", "bwd", "fwd_bwd", "inference"]
        axes = { b = 4, m = 1024, k = 1024, dtype = ["bf16", "fp32"] }
    """)
    site.farm("workers", "start", "--gpus", "0")
    rows = site.collect(run)
    assert len(rows) == 16
    assert {(row["status"], row["checked"], row["timer"], row["cache"]) for row in rows} == {
        ("ok", True, "gpu", "cold")
    }
    assert {row["gpu_uuid"] for row in rows} == {site.workers()[0]["device"]}
    launched = {
        row["mode"]: [kernel["name"] for kernel in row["kernels"]] for row in rows if row["provider"] == "triton"
    }
    forward, backward = ["layer_norm_forward"], ["layer_norm_backward", "layer_norm_sum_partials"]
    assert launched == {"fwd": forward, "inference": forward, "bwd": backward, "fwd_bwd": forward + backward}


def test_each_fault_costs_one_row(site):
    site.copy("gpu_faults.py", "gpu_faults.toml")
    site.farm("run", "gpu_faults.toml", "--gpus", "0", "-o", "out.parquet", expect=1)
    rows = by_provider(site.rows("out.parquet"))
    assert {name: row["status"] for name, row in rows.items() if row["status"] != "ok"} == {
        "illegal_access": "crashed",
        "endless": "timeout",
        "wrong_answer": "wrong",
        "half_written": "wrong",
        "writes_only_once": "wrong",
        "out_of_memory": "oom",
        "launches_nothing": "untimed",
    }
    assert "illegal memory access" in rows["illegal_access"]["detail"]
    assert len(rows["side_stream"]["kernels"]) == 1
    assert rows["synchronizes"]["waits_for_gpu"]
    assert "changes its inputs" in rows["in_place"]["warnings"][0]


GROUPS_OF_GROWING_SIZE = """
import torch
from farm.measuring.cuda.memory import Memory
memory, reserved, lasting = Memory(2**36), [], []
for mebibytes in (100, 300, 500, 10, 3000, 12000, 10, 400, 420):
    tensors = [torch.empty(mebibytes * 2**19, dtype=torch.uint8, device="cuda") for _ in range(2)]
    lasting += tensors[1:] if mebibytes == 400 else []
    tensors.clear()
    memory.keep_for_next_group()
    reserved.append(torch.cuda.memory_reserved() // 2**20)
print(reserved)
"""


def test_up_to_an_eighth_of_the_card_is_kept_for_later_groups():
    """The group of 400 leaves a tensor behind, so the block that it outgrew is not replaced until the next."""
    reserved = json.loads(subprocess.check_output([sys.executable, "-c", GROUPS_OF_GROWING_SIZE]))
    assert reserved == [400, 400, 2000, 2000, 8192, 14192, 256, 456, 1880]


BESIDE_ANOTHER_PROCESS = """
import subprocess, sys, time, torch
from farm.measuring.cuda.stream_control import StreamControl
control, found = StreamControl(2**20), []
busy = "import torch; x = torch.ones(4096, 4096).cuda(); x @ x; print(flush=True)\\nwhile True: x @ x"
for is_beside in (False, True):
    if is_beside:
        other = subprocess.Popen([sys.executable, "-c", busy], stdout=subprocess.PIPE)
        other.stdout.readline()
    found.append(sum(time.sleep(0.11) or control.is_card_busy() for _ in range(10)))
other.kill()
print(found)
"""


def test_a_card_that_another_process_keeps_busy_is_noticed_without_nvml():
    alone, beside = json.loads(subprocess.check_output([sys.executable, "-c", BESIDE_ANOTHER_PROCESS]))
    assert alone == 0
    assert beside >= 8


HELD = """
import time, torch
from farm.measuring.cuda.stream_control import StreamControl
control, stream, found = StreamControl(2**20), torch.cuda.current_stream(), []
for is_released in (True, False):
    control.hold(1, "warm")
    time.sleep(0.1)
    found.append(stream.query())
    if is_released:
        control.release()
    time.sleep(0.1)
    found.append(stream.query())
    stream.synchronize()
print(found)
"""


def test_a_hold_lasts_until_it_is_released_or_reaches_its_limit():
    assert subprocess.check_output([sys.executable, "-c", HELD], text=True).strip() == "[False, True, False, False]"


def test_the_reserve_does_not_cost_a_case_its_room(site):
    site.copy("gpu_room.py", "gpu_room.toml")
    site.farm("run", "gpu_room.toml", "--gpus", "0", "-o", "out.parquet")
    assert [(row["status"], row["checked"]) for row in site.rows("out.parquet")] == [("ok", True)] * 10
