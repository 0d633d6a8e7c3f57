"""The GPU timers, with no GPU: they read buffers that CUPTI filled on a real card."""

import itertools
import math
import statistics
import subprocess
import time

import pytest
import torch
import triton

from farm.measuring import warning_texts as said
from farm.measuring.cuda import hold
from farm.measuring.protocol import Failure
from farm.measuring.timing.graphs import GraphTimer
from farm.measuring.timing.timers import HeldTimer
from recorded_gpu import EVENTS_US, GRAPH_MEMORY, RECORDED, USUAL_BUFFER_BYTES, Call, Gpu, cut_short, recordings_of

SAMPLES = 5  # in each recording
(ONE_KERNEL,) = recordings_of("one_kernel by gpu")
ONE_KERNEL_US = [22.976, 22.048, 21.952, 22.175, 21.856]  # as the timer gave them on the card


@pytest.fixture
def gpu(monkeypatch):
    return Gpu(monkeypatch)


def take(timer, count=SAMPLES):
    return timer.take(Call(), count, math.inf)


def replay(gpu, name):
    gpu.cupti.recordings += recordings_of(name)
    return take((GraphTimer if name.endswith("by graph") else HeldTimer)(gpu, "cold"))


@pytest.mark.parametrize(
    "name", ["one_kernel by gpu", "spins by gpu", "copies by gpu", "waiting_stream by gpu", "spins by graph"]
)
def test_samples_agree_with_cuda_events(gpu, name):
    taken = replay(gpu, name)
    assert (taken.timer, taken.warnings, taken.waits_for_gpu) == (name.split()[-1], [], False)
    assert len(taken.samples_us) == len(taken.host_us) == SAMPLES
    # Events take some 3 µs of their own.
    assert statistics.median(taken.samples_us) == pytest.approx(RECORDED["calls"][name]["events_us"] - 3, abs=0.75)


def test_a_kernel_has_the_registers_and_shared_memory_that_triton_counted(gpu):
    taken = replay(gpu, "one_kernel by gpu")
    (kernel,) = taken.kernels  # neither the holds and marks, nor the earlier work that the buffer begins with
    assert (kernel.name, kernel.launches, kernel.time_us) == ("row_sums", 1, statistics.median(ONE_KERNEL_US))
    assert {"registers": kernel.registers, "shared_memory_bytes": kernel.shared_memory_bytes} == RECORDED["row_sums"]
    assert taken.samples_us == ONE_KERNEL_US


@pytest.mark.parametrize(
    ("name", "at_once"), [("spins by gpu", 1), ("spins by graph", 1), ("waiting_stream by gpu", 2)]
)
def test_launches_add_up_under_a_demangled_name_but_overlap_counts_once_in_a_sample(gpu, name, at_once):
    taken = replay(gpu, name)
    (kernel,) = taken.kernels
    assert (kernel.name, kernel.launches) == ("at::cuda::(anonymous namespace)::spin_kernel(long)", 2)
    assert kernel.time_us == pytest.approx(at_once * statistics.median(taken.samples_us), rel=0.02)


def test_copies_and_memsets_count_as_work(gpu):
    kernels = replay(gpu, "copies by gpu").kernels
    assert [(one.name, one.launches, one.registers) for one in kernels] == [
        ("Memcpy DtoD", 1, None),
        ("Memset", 1, None),
    ]


def test_a_call_that_launches_nothing_has_no_samples(gpu):
    taken = replay(gpu, "nothing by gpu")
    assert (taken.timer, taken.samples_us, taken.kernels, len(taken.host_us)) == ("gpu", [], [], SAMPLES)


def test_a_stream_that_does_not_wait_is_warned_of_and_still_timed(gpu):
    taken = replay(gpu, "free_stream by gpu")
    assert taken.warnings == [said.STREAM_DOES_NOT_WAIT]
    # Events on the current stream miss it. It spins for a twentieth of the cycles of `spins`.
    least_us = RECORDED["calls"]["spins by gpu"]["events_us"] / 20
    assert [least_us < us < 2 * least_us for us in taken.samples_us] == [True] * SAMPLES


def test_a_graph_is_replayed_for_each_sample_into_poisoned_memory(gpu):
    replay(gpu, "spins by graph")
    assert (gpu.replays, gpu.poisoned) == (1 + SAMPLES, [GRAPH_MEMORY])  # one warms up


def test_a_graph_that_leaves_a_kernel_out_is_wrong(gpu):
    with pytest.raises(Failure) as raised:
        replay(gpu, "default_stream by graph")
    assert raised.value.status == "wrong"
    assert "leaves out at::cuda::(anonymous namespace)::spin_kernel(long)" in raised.value.detail


def test_buffers_may_come_back_in_any_order(gpu):
    (buffer,) = ONE_KERNEL
    earlier, later = (buffer | {"offsets": offsets} for offsets in (buffer["offsets"][:20], buffer["offsets"][20:]))
    gpu.cupti.recordings = [[later, earlier]]
    assert take(HeldTimer(gpu, "cold")).samples_us == ONE_KERNEL_US


def test_a_round_whose_records_are_cut_short_is_taken_again(gpu):
    gpu.cupti.recordings = [cut_short(ONE_KERNEL), cut_short(ONE_KERNEL), ONE_KERNEL]
    taken = take(HeldTimer(gpu, "cold"))
    assert (taken.timer, taken.warnings, taken.samples_us) == ("gpu", [], ONE_KERNEL_US)
    assert len(taken.host_us) == SAMPLES


def test_records_cut_short_three_times_give_way_to_events_for_good(gpu):
    gpu.cupti.recordings = [*[cut_short(ONE_KERNEL)] * 3, ONE_KERNEL]
    timer = HeldTimer(gpu, "cold")
    for taken in (take(timer), take(timer)):
        assert (taken.timer, taken.warnings, taken.samples_us) == ("events", [said.NO_RECORDS], [EVENTS_US] * SAMPLES)
    assert gpu.cupti.recordings == [ONE_KERNEL]
    assert not gpu.cupti.enabled  # tracing would slow each launch


def test_a_call_that_the_hold_did_not_cover_is_dropped(gpu):
    gpu.cupti.recordings = [ONE_KERNEL]
    gpu.hold_ended = iter([True, False, True])
    taken = take(HeldTimer(gpu, "cold"), count=3)
    assert taken.samples_us == [ONE_KERNEL_US[index] for index in (1, 3, 4)]
    assert (len(taken.host_us), taken.waits_for_gpu) == (3, False)


def test_a_call_that_always_waits_for_the_gpu_is_timed_anyway_and_says_so(gpu):
    gpu.cupti.recordings = [ONE_KERNEL + recordings_of("spins by gpu")[0]]  # ten calls, in two buffers
    gpu.hold_ended = itertools.repeat(True)
    taken = take(HeldTimer(gpu, "cold"), count=5)
    assert (taken.timer, taken.waits_for_gpu) == ("gpu", True)
    assert taken.samples_us[1:] == [103.521, 103.552, 103.649, 103.456]  # after five tries at a longer hold
    assert [one != "released" for one in gpu.holds] == [True, False] * 6 + [False] * 4


def test_a_hold_is_released_after_its_call_and_its_limit_grows_to_suit_the_call(gpu):
    gpu.cupti.recordings, call = [ONE_KERNEL], Call()
    call.run = lambda: (gpu.holds.append("call"), time.sleep(0.005))
    HeldTimer(gpu, "cold").take(call, SAMPLES, math.inf)
    _warm_up, *steps = gpu.holds
    assert (steps[1::3], steps[2::3]) == (["call"] * SAMPLES, ["released"] * SAMPLES)
    assert steps[0] < 0.005 < steps[-3] / 3


@pytest.mark.parametrize("card", ["sm_75", "sm_90", "sm_120"])
def test_the_hold_is_valid_ptx(tmp_path, card):
    (source := tmp_path / "hold.ptx").write_bytes(hold.PTX)
    subprocess.run([triton.knobs.nvidia.ptxas.path, "-arch", card, source, "-o", tmp_path / "hold.cubin"], check=True)
    assert b"farm_hold" in (tmp_path / "hold.cubin").read_bytes()


def test_cupti_is_left_alone_while_torch_profiles(gpu):
    gpu.cupti.recordings = [ONE_KERNEL]
    with torch.autograd.profiler.profile():
        taken = take(HeldTimer(gpu, "cold"))
    assert (taken.timer, taken.warnings) == ("events", [said.NO_RECORDS])
    assert (gpu.cupti.callbacks, gpu.cupti.recordings) == (None, [ONE_KERNEL])


def test_stopping_leaves_cupti_as_other_profilers_expect_it(gpu):
    for _ in range(2):
        gpu.cupti.recordings = [ONE_KERNEL, ONE_KERNEL]
        timer = HeldTimer(gpu, "cold")
        assert take(timer).samples_us == take(timer).samples_us == ONE_KERNEL_US
        assert gpu.cupti.enabled and gpu.cupti.device_buffer_bytes < USUAL_BUFFER_BYTES
        gpu.recorder.stop()
        assert not gpu.cupti.enabled and gpu.cupti.device_buffer_bytes == USUAL_BUFFER_BYTES
