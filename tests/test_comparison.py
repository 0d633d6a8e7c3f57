import math

import pytest
import torch

from farm_workers.measuring import fused_norms
from farm_workers.measuring.call import Outcome
from farm_workers.measuring.comparison import Truth, relative_error
from farm_workers.measuring.flags import Flags
from farm_workers.measuring.protocol import Failure
from farm_workers.measuring.snapshot import Snapshot

INF, NAN = math.inf, math.nan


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
        ([2**60 + 1], [2**60], 2**-60),
        ([True, False], [True, True], 1),
        ([], [], 0),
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
    with pytest.raises(Failure, match="relative error of 1"):
        Truth(Outcome(truth.half()), Outcome(truth), [torch.float16], None).judge(Outcome(truth.half() * 0))


@pytest.mark.parametrize(("own_error", "allowed"), [(0, 1e-5), (3e-5, 6e-5), (0.9, 1e-4)])
def test_twice_the_references_error_is_allowed_between_the_floor_and_the_cap(own_error, allowed):
    exact = torch.ones(8, dtype=torch.float64)
    truth = Truth(Outcome((exact + own_error).float()), Outcome(exact), [torch.float32], None)
    assert truth.judge(Outcome((exact + 0.95 * allowed).float())) < allowed
    with pytest.raises(Failure):
        truth.judge(Outcome((exact + 1.05 * allowed).float()))


def test_a_reference_of_only_nan_is_no_truth():
    with pytest.raises(Failure, match="NaN"):
        Truth(Outcome(torch.full((3,), NAN)), None, [], None)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_snapshot_restores_views_and_sparse_tensors():
    whole, sparse = torch.arange(7.0), torch.eye(3).to_sparse_csr()
    snapshot = Snapshot([whole[::2], sparse])
    assert not snapshot.has_changed()
    whole[1] = -1
    sparse.values().zero_()
    assert snapshot.has_changed()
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


@pytest.mark.parametrize(("dtype", "finer"), [(torch.float16, torch.float32), (torch.float32, torch.float64)])
def test_the_fused_norms_are_torchs(monkeypatch, dtype, finer):
    monkeypatch.setattr(fused_norms, "_PROGRAMS", 2)
    truth = torch.randn(9001, dtype=finer, device="cuda" if torch.cuda.is_available() else "cpu")
    actual = truth.to(dtype)
    actual[-1] += 0.5
    expected = [torch.linalg.vector_norm(one, order).item() for one in (actual - truth, truth) for order in (2, INF)]
    assert fused_norms.norms(actual, truth) == pytest.approx(expected, rel=1e-5)
    actual[5000] = NAN
    assert math.isnan(fused_norms.norms(actual, truth)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_large_answer_on_a_gpu_is_judged_alike(dtype):
    truth = torch.randn(2**23 + 3, device="cuda")
    actual = truth.to(dtype)
    assert fused_norms.suits(actual, truth)
    for last, truths_last in [(1.0, 1.0), (9.0, 1.0), (NAN, 1.0), (INF, INF)]:
        actual[-1], truth[-1] = last, truths_last
        assert relative_error(actual, truth) == pytest.approx(relative_error(actual.cpu(), truth.cpu()), rel=1e-2)


@pytest.mark.parametrize("poison", [0x7F, 0xFF])
@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.bfloat16, torch.float32])
def test_an_element_that_was_never_written_is_found_and_named(dtype, poison):
    right = torch.ones(4, dtype=dtype)
    truth, partly_written = Truth(Outcome(right), None, [dtype], None), right.clone()
    assert truth.judge(Outcome(partly_written)) == 0
    partly_written[3:].view(torch.uint8).fill_(poison)
    with pytest.raises(Failure) as failure:
        truth.judge(Outcome(partly_written))
    assert "never written" in failure.value.detail
