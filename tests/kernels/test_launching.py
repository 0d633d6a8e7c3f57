"""Every family's replays on a card. Each must give the bits that the function gives as it is written."""

from unittest import mock

import pytest
import torch
import triton

from farm_kernels.replaying import cache
from kernel_checks import assert_replays_the_same_bits
from launch_cases import CASES, misaligned, strided, with_gradients

pytestmark = pytest.mark.gpu
every_case = pytest.mark.parametrize("name", CASES)


def made(name, dtype=torch.bfloat16, rows=64):
    return CASES[name](dtype, rows)


def as_written(compute, inputs):
    with mock.patch.object(cache, "IS_ENABLED", False):
        return compute(*inputs)


def without_tritons_launch():
    return mock.patch.object(triton.JITFunction, "run", side_effect=AssertionError("it was not replayed"))


def assert_same(actual, expected):
    torch.testing.assert_close(tuple(actual), tuple(expected), rtol=0, atol=0)


def assert_replayed_rightly(compute, inputs):
    expected = as_written(compute, inputs)
    kept = [compute(*inputs) for _ in range(2)]  # so that no call finds an earlier one's results in its memory
    with without_tritons_launch():
        kept += [compute(*inputs) for _ in range(2)]
    for outputs in kept:
        assert_same(outputs, expected)


@every_case
def test_later_calls_equal_the_first_and_read_their_own_inputs(name):
    compute, inputs = made(name)
    assert_replayed_rightly(compute, inputs)
    others = [one * 0.5 for one in inputs]
    assert_replayed_rightly(compute, others)
    inputs[0].neg_()
    assert_same(compute(*inputs), as_written(compute, inputs))


@every_case
def test_backward_passes_are_replayed(name):
    compute, inputs = made(name)
    assert_replayed_rightly(with_gradients(compute), inputs)


@every_case
def test_another_alignment_stride_shape_or_dtype_gets_its_own_replay(name):
    compute, inputs = made(name)
    assert_replayed_rightly(compute, inputs)
    for change in (misaligned, strided):
        assert_replayed_rightly(compute, [change(inputs[0]), *inputs[1:]])
    assert_replayed_rightly(*made(name, rows=48))
    assert_replayed_rightly(*made(name, torch.float16))
    assert_replayed_rightly(compute, inputs)


@every_case
def test_bad_arguments_are_refused_after_good_ones(name):
    compute, inputs = made(name)
    assert_replayed_rightly(compute, inputs)
    first, second, *rest = inputs
    for bad in (second.cpu(), second.double(), second[None], "a tensor"):
        for _ in range(3):
            with pytest.raises(ValueError, match=r"must|axes"):
                compute(first, bad, *rest)


@every_case
def test_a_graph_captures_replays(name):
    compute, inputs = made(name)
    both_passes = with_gradients(compute)
    for _ in range(2):  # the first capture records, and the second replays
        assert_replays_the_same_bits(lambda: both_passes(*inputs))


@every_case
def test_a_replay_launches_on_the_current_stream(name):
    compute, inputs = made(name)
    assert_replayed_rightly(compute, inputs)
    expected, first = compute(*inputs), inputs[0].clone()
    inputs[0].zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), without_tritons_launch():
        torch.cuda._sleep(50_000_000)  # a launch on another stream would read the zeros meanwhile
        inputs[0].copy_(first)
        outputs = compute(*inputs)
    torch.cuda.synchronize()
    assert_same(outputs, expected)


@pytest.mark.parametrize("name", ["layer_norm", "product", "swiglu", "retention", "sparse_attention"])
def test_torch_compile_takes_a_function_that_has_been_replayed(name):
    compute, inputs = made(name)
    assert_replayed_rightly(with_gradients(compute), inputs)
    expected = with_gradients(compute)(*inputs)
    torch.compiler.reset()
    compiled = with_gradients(torch.compile(compute, fullgraph=True, backend="aot_eager"))
    for _ in range(3):
        torch.testing.assert_close(compiled(*inputs), expected)


def test_tritons_launch_hooks_see_every_launch():
    compute, inputs = made("layer_norm")
    assert_replayed_rightly(compute, inputs)
    names = []

    def note(launch):
        names.append(launch.get()["name"])

    triton.knobs.runtime.launch_enter_hook.add(note)
    try:
        compute(*inputs)
    finally:
        triton.knobs.runtime.launch_enter_hook.remove(note)
    assert names == ["layer_norm_forward"]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("name", ["layer_norm", "product", "swiglu", "retention"])
def test_a_replay_follows_its_tensors_to_another_device(name):
    compute, inputs = made(name)
    inputs = [one.to("cuda:1") for one in inputs]
    for current in (0, 1, 0):
        with torch.cuda.device(current):
            expected = as_written(with_gradients(compute), inputs)
            for _ in range(5):
                assert_same(with_gradients(compute)(*inputs), expected)
