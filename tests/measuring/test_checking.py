import logging
import math
import threading
import types

import pytest
import torch

import farm
import planted_faults
from farm.measuring.checking import errors, fused, trees
from farm.measuring.checking.expected import Precision
from farm.measuring.checking.floats import FLOORS
from farm.measuring.checking.outcome import Outcome
from farm.measuring.checking.snapshot import Snapshot
from farm.measuring.checking.truth import Truth
from farm.measuring.devices import Device
from farm.measuring.flags import Flags
from farm.measuring.protocol import Failure

INF, NAN = math.inf, math.nan
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Host(Device):
    """Unlike `CpuDevice`, it leaves this process's Triton alone."""

    torch_device = torch.device("cpu")


def relative_error(actual, truth):
    return errors.measure(actual, truth).relative


def truth_of(own, finer=None):
    return Truth(Outcome(own), None if finer is None else Outcome(finer), Precision(FLOORS.get(own.dtype, 0)))


def detail(truth, actual):
    with pytest.raises(Failure) as failure:
        truth.judge(Outcome(actual))
    return failure.value.detail


@pytest.mark.parametrize(
    ("actual", "truth", "expected"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.125),
        ([1.0, -INF, NAN], [1.0, -INF, NAN], 0),
        ([2.0, -INF], [1.0, -INF], 1),
        ([1.0, INF], [1.0, -INF], INF),
        ([1.0, 0.0], [1.0, NAN], INF),
        ([NAN, 1.0], [1.0, 1.0], INF),
        ([0.25, 0.0], [0.0, 0.0], 0.25),
        ([3e30, 6e30], [3e30, 4e30], 0.5),
        ([0.0] * 4, [1e-30] * 4, 1),
        ([True, False], [True, True], 1),
    ],
)
def test_relative_error(actual, truth, expected):
    assert relative_error(torch.tensor(actual), torch.tensor(truth)) == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_truth_that_overflows_the_dtype_is_infinite_there():
    assert relative_error(torch.tensor([INF, 1]).half(), torch.tensor([1e6, 1])) == 0


def test_huge_doubles_do_not_overflow_the_norm():
    truth = torch.full((4,), 1e200, dtype=torch.float64)
    assert relative_error(1.5 * truth, truth) == pytest.approx(0.5)


def test_zeros_do_not_pass_a_wide_softmax():
    truth = torch.randn(4, 50_000).softmax(-1)
    assert "relative error of 1" in detail(truth_of(truth.half(), truth), truth.half() * 0)


def test_large_integers_are_exact_and_empty_tensors_agree():
    assert f"is {2**60 + 1}, expected {2**60}" in detail(truth_of(torch.tensor([2**60])), torch.tensor([2**60 + 1]))
    assert truth_of(torch.empty(0, 3)).judge(Outcome(torch.empty(0, 3))) == 0


@pytest.mark.parametrize(("own_error", "allowed"), [(0, 1e-5), (3e-5, 6e-5), (0.9, 1e-4)])
def test_twice_the_references_error_is_allowed_between_the_floor_and_the_cap(own_error, allowed):
    exact = torch.ones(8, dtype=torch.float64)
    truth = truth_of((exact + own_error).float(), exact)
    assert truth.judge(Outcome((exact + 0.95 * allowed).float())) < allowed
    assert "is allowed" in detail(truth, (exact + 1.05 * allowed).float())


@pytest.mark.parametrize(
    ("spoiled", "words"),
    [
        ((1, 2, 70, 5), "at [1, 2, 70, 5], is 0, expected 3. No other element"),
        ((slice(None), 3), "all in index 3 of axis 1. They are zero"),
        ((..., slice(64, None), slice(None)), "all in rows 64 to 99 (the last 36) of axis 2."),
        ((..., slice(1, None, 4)), "all in columns 1 to 29, in steps of 4 of axis 3."),
    ],
)
def test_a_detail_gives_the_worst_element_and_the_pattern(spoiled, words):
    right = torch.full((2, 4, 100, 32), 3.0)
    wrong = right.clone()
    wrong[spoiled] = 0
    assert words in detail(truth_of(right), wrong)


@pytest.mark.parametrize(
    ("reference", "why"),
    [(lambda x: x * NAN, "nothing but NaN"), (lambda x: None, "returns no tensor"), (torch.ones_like, "same answer")],
)
def test_a_reference_that_tells_nothing_checks_nothing(reference, why):
    benchmark = farm.benchmark(lambda: farm.Inputs(torch.randn(5)))
    benchmark.reference("torch")(reference)
    group = planted_faults.BenchmarkGroup(benchmark, {}, 0, Host())
    group.find_truth("fwd", is_last_try=True)
    checked = group.check("torch", "fwd", "{}", "wall", "warm")
    assert not checked.checked
    assert why in checked.why_unchecked


@pytest.mark.parametrize("seed", range(16))
def test_planted_faults_are_wrong_and_sums_in_another_order_are_not(seed):
    operator, refused, planted, passed = planted_faults.mistakes(seed, Host())
    assert (refused, passed) == ({}, []), operator
    assert planted


def test_a_tree_may_hold_cycles_and_machinery():
    node = types.SimpleNamespace(weight=torch.ones(2), log=logging.getLogger("farm"), lock=threading.Lock())
    node.itself = node
    copy = trees.copies(node)
    assert list(trees.leaves(copy)) == [".weight", ".log", ".lock"]
    assert copy.itself is copy
    assert copy.lock is node.lock
    assert copy.weight.data_ptr() != node.weight.data_ptr()


def test_options_are_checked_at_once():
    with pytest.raises(TypeError, match="compare must be a function"):
        farm.benchmark(compare="allclose")(farm.Inputs)
    with pytest.raises(ValueError, match="tolerance must be a number"):
        farm.benchmark(lambda: None).provider("fp8", tolerance="1e-2")


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_snapshot_restores_views_and_sparse_tensors():
    whole, sparse = torch.arange(7.0), torch.eye(3).to_sparse_csr()
    snapshot = Snapshot([whole[::2], sparse])
    assert not snapshot.changed()
    whole[1] = -1
    sparse.values().zero_()
    assert snapshot.changed()
    snapshot.restore()
    assert torch.equal(whole, torch.arange(7.0))
    assert torch.equal(sparse.to_dense(), torch.eye(3))


@pytest.mark.parametrize(
    "change",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
    ],
)
def test_tf32_is_restored_and_turned_off_whichever_switch_set_it(change):
    before = Flags.capture()
    change()
    changed = Flags.capture()
    assert changed != before
    changed.without_tf32().apply()
    assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.conv.fp32_precision != "tf32"
    before.apply()
    assert Flags.capture() == before


@pytest.mark.parametrize(
    ("dtype", "finer", "columns"), [(torch.float16, torch.float32, 300), (torch.float32, torch.float64, 20)]
)
def test_the_fused_sums_are_torchs(monkeypatch, dtype, finer, columns):
    monkeypatch.setattr(fused, "_PROGRAMS", 2)
    truth = torch.randn(9001, dtype=finer, device=DEVICE)
    actual = truth.to(dtype)
    actual[-1] += 0.5
    both = torch.nn.functional.pad(torch.stack((actual - truth, truth)), (0, -9001 % columns)).view(2, -1, columns)
    sums = torch.cat((both.square().sum(2), both.square().sum(1)), 1)
    peaks = torch.cat((both.abs().amax(2), both.abs().amax(1)), 1)
    found, summary = fused.line_statistics(actual, truth, columns, 0.0)
    torch.testing.assert_close(found, torch.cat((sums, peaks)), rtol=1e-4, atol=0)
    worst_line = max((sums[0] / sums[1]).max().item(), (peaks[0] / peaks[1]).max().item() ** 2)
    assert summary == pytest.approx(
        [*both.square().sum((1, 2)).tolist(), *peaks.amax(1).tolist(), worst_line], rel=1e-4
    )
    actual[5000] = NAN
    assert math.isnan(fused.line_statistics(actual, truth, columns, 0.0)[1][0])


@pytest.mark.gpu
@pytest.mark.parametrize("count", [3, 8192, 2**24 + 4099])
def test_a_digest_changes_with_any_element_and_with_their_order(count):
    values = torch.randn(count, dtype=torch.float16, device="cuda")
    digests = fused.digests([values, values.roll(2), -values])
    assert digests[:1] == fused.digests([values.clone()])
    for index in (0, count // 2, -1):
        values[index] += 1
        digests += fused.digests([values])
    assert len(set(digests)) == 6


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_large_answer_on_a_gpu_is_judged_alike(dtype):
    truth = torch.randn(2**23 + 3, device="cuda")
    actual = truth.to(dtype)
    assert fused.suits(actual, truth)
    for last, truths_last in [(1.0, 1.0), (9.0, 1.0), (NAN, 1.0), (INF, INF)]:
        actual[-1], truth[-1] = last, truths_last
        assert relative_error(actual, truth) == pytest.approx(relative_error(actual.cpu(), truth.cpu()), rel=1e-2)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.bfloat16, torch.float32])
def test_an_element_that_was_never_written_is_found_and_named(dtype):
    right = torch.ones(4, dtype=dtype)
    truth, partly_written = truth_of(right), right.clone()
    assert truth.judge(Outcome(partly_written)) == 0
    partly_written[3:].view(torch.uint8).fill_(0xFF)
    assert "never written" in detail(truth, partly_written)
