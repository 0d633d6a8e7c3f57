"""Recording and replaying with no card: in the interpreter, and through Triton's launcher to a stand-in driver."""

import functools
import gc
import subprocess
import sys
import weakref

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from farm_kernels import linear_attention, sparse
from farm_kernels.einsum import einsum
from farm_kernels.launching import INTERPRETED
from farm_kernels.layernorm import layer_norm
from farm_kernels.replaying import bytes_between, cache, forget_replays, is_aligned, replayed, triton_internals
from farm_kernels.replaying.torch_internals import assume_constant_result
from farm_kernels.swiglu import swiglu
from kernel_checks import DEVICE, randn
from launch_cases import CASES, misaligned, strided, with_gradients
from offline_compiler import printed_by

pytestmark = pytest.mark.usefixtures("direct_launches")


@pytest.fixture(autouse=True)
def in_the_interpreter_too(monkeypatch):
    monkeypatch.setattr(cache, "IS_ENABLED", True)


def counted(function):
    """Its replayed form, and a list that grows whenever it runs as it is written."""
    runs = []
    return replayed(lambda *args: runs.append(None) or function(*args)), runs


def thrice(function, *args):
    return [function(*args) for _ in range(3)][-1]


def test_a_function_runs_twice_for_each_signature():
    double, runs = counted(lambda x, factor: x * factor)
    x = randn(4, 8)
    changes = [(x, 2), (x, 2.0), (x, 3), (x[:2], 2), (x.half(), 2), (misaligned(x), 2), (strided(x), 2)]
    for number, (given, factor) in enumerate([*changes, (x.clone().requires_grad_(), 2)], 1):
        assert torch.equal(thrice(double, given, factor), given * factor)
        assert len(runs) == 2 * number
    assert torch.equal(double(x + 1, 2), (x + 1) * 2)
    assert len(runs) == 16
    forget_replays()
    double(x, 2)
    assert len(runs) == 17


def test_the_last_replay_takes_no_call_with_another_signature(monkeypatch):
    ask = replayed(lambda x, other: (x.dtype, x.shape, x.stride(), x.device, x.requires_grad, is_aligned(x), other))
    x = randn(4, 8)
    others = [x.half(), x[:2], x[None], strided(x), misaligned(x), x.to("meta"), x.clone().requires_grad_()]
    for args in [*((one, 1) for one in others), (x, 2), (x, True), (x, 1.0), (x, None)]:
        thrice(ask, x, 1)
        assert repr(ask(*args)) == repr(ask.__wrapped__(*args))
    thrice(ask, x, 1)
    monkeypatch.setattr(cache, "describe", None)  # the guard spares it
    assert ask(x.clone(), 1) == ask.__wrapped__(x, 1)


@pytest.mark.parametrize("setting", [torch.no_grad, functools.partial(torch.autocast, DEVICE)])
def test_torchs_settings_are_in_the_signature(setting):
    ask, _ = counted(lambda x: (torch.is_grad_enabled(), torch.is_autocast_enabled(DEVICE)))
    usual = thrice(ask, randn(1))
    with setting():
        assert thrice(ask, randn(1)) != usual


def test_alignment_and_distance_may_be_asked_for():
    ask, runs = counted(lambda a, b: (is_aligned(a), bytes_between(a[1:], b)))
    rows = randn(4, 8)
    for _ in range(3):
        assert [ask(rows[0], rows[one]) for one in (1, 2, 3)] == [(True, 28), (True, 60), (True, 92)]
    runs.clear()
    assert [ask(rows[1], rows[3]), runs] == [(True, 60), []]


OUTSIDE = torch.tensor(1.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x[0].item(),
        lambda x: x.data_ptr(),
        lambda x: x + OUTSIDE,
        lambda x: bytes_between(x, x.clone()),
        lambda x: x.clone().__setitem__(0, 1),
    ],
)
def test_what_the_signature_does_not_settle_is_never_replayed(function):
    function, runs = counted(function)
    thrice(function, randn(4))
    assert len(runs) == 3


def test_one_tensor_given_twice_is_not_taken_for_the_rule():
    subtract, runs = counted(lambda a, others: a - others[0])
    a, b = randn(4), randn(4)
    thrice(subtract, a, [a])
    assert torch.equal(subtract(a, [b]), a - b)
    assert len(runs) == 2


def test_writes_through_views_are_kept():
    def fill(x):
        y = x.new_empty((2, 4))
        y[0].zero_()
        y[1].copy_(x)
        return y

    fill, runs = counted(fill)
    x = randn(4)
    assert torch.equal(thrice(fill, x), torch.stack([x * 0, x]))
    assert len(runs) == 2


def test_a_dispatch_mode_sees_the_call_as_it_is_written():
    function, runs = counted(lambda x: x.new_empty(4))
    x = randn(1)
    thrice(function, x)
    with FlopCounterMode(display=False):
        function(x)
    assert len(runs) == 3


def test_signatures_are_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MOST_SIGNATURES", 8)
    function, _ = counted(lambda x: x + 1)
    for size in range(30):
        thrice(function, randn(size))
        assert len(cache._CACHES[-1].replays) <= 8


def test_shapes_that_keep_changing_are_recorded_only_if_they_come_often(monkeypatch):
    monkeypatch.setattr(cache, "MOST_SIGNATURES", 8)
    function, runs = counted(lambda x: x + 1)
    for size in range(10):
        function(randn(size))
    for _ in range(30):
        function(randn(99))
    assert len(runs) == 10 + 17


def test_replays_keep_no_tensor_or_pattern_alive():
    pattern, values = sparse.Pattern.from_mask(torch.ones(4, 4, dtype=torch.bool, device=DEVICE)), randn(1, 16)
    gc.collect()
    gc.disable()
    try:
        output = thrice(sparse.softmax, values, pattern)
        references = [weakref.ref(one) for one in (pattern, pattern.layout.spans, values, output)]
        del pattern, values, output
        if INTERPRETED:
            gc.collect()  # the interpreter makes cycles
        assert [one() for one in references] == [None] * 4
    finally:
        gc.enable()


def test_another_pattern_of_the_same_size_gets_its_own_replay():
    mask, values = torch.ones(4, 4, dtype=torch.bool, device=DEVICE), torch.zeros(1, 10, device=DEVICE)
    for part, first in ((mask.tril(), 1), (mask.triu(), 0.25)):
        assert thrice(sparse.softmax, values, sparse.Pattern.from_mask(part))[0, 0].item() == pytest.approx(first)


@pytest.mark.parametrize(
    "function",
    [
        layer_norm,
        lambda x: einsum("mk,kn->mn", x, x),
        lambda x: swiglu(x, x, None, x, None, x, None),
        lambda x: linear_attention.fused_recurrent_retention(*[x[None, :, None]] * 3)[0],
        lambda x: sparse.masked_matmul(x[None], x[None]),
    ],
)
def test_what_a_kernel_cannot_see_is_refused_and_not_dropped(function):
    x = randn(4, 4)
    thrice(function, x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        function(forward_ad.make_dual(x, x))
    with pytest.raises(ValueError, match="negated"):
        function(torch._neg_view(x))
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(function(x.requires_grad_()).sum(), x, create_graph=True)


def test_an_unknown_triton_is_launched_in_the_ordinary_way(monkeypatch):
    monkeypatch.setattr(triton_internals, "_RELEASE", ("4", "0"))
    x = randn(2, 8)
    torch.testing.assert_close(thrice(layer_norm, x), torch.nn.functional.layer_norm(x, (8,)))


@pytest.mark.parametrize(
    ("compute", "shapes"),
    [
        (lambda *given: (layer_norm(*given),), [(3, 8), (8,), (8,)]),
        (lambda *given: (einsum("mk,kn->mn", *given),), [(3, 8), (8, 5)]),
        (lambda x, w1, w2, w3: (swiglu(x, w1, None, w2, None, w3, None),), [(3, 8), (4, 8), (4, 8), (8, 4)]),
        (lambda *given: linear_attention.fused_recurrent_retention(*given)[:1], [(1, 2, 1, 4)] * 3),
    ],
)
def test_both_passes_give_the_same_bits_when_replayed(compute, shapes):
    both_passes = with_gradients(compute)
    inputs = [randn(*shape) for shape in shapes]
    expected = both_passes(*inputs)
    for _ in range(2):
        both_passes(randn(*shapes[0]), *inputs[1:])
    assert all(map(torch.equal, both_passes(*inputs), expected))
    with pytest.raises(ValueError, match="dtype"):
        compute(inputs[0].double(), *inputs[1:])


@pytest.mark.skipif(DEVICE == "cuda", reason="the real driver is loaded")
def test_the_driver_gets_the_same_launches_from_a_replay():
    findings = printed_by("compare_launches.py", "layer_norm", "product")
    assert len(findings) == 4
    assert all(one["kernels"] and one["are_equal"] for one in findings.values())


def test_importing_the_kernels_does_not_import_dynamo():
    code = "import sys, farm_kernels.layernorm, farm_kernels.patching.swapping; print('torch._dynamo' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_constant_function_is_marked_as_torch_marks_it():
    assert vars(assume_constant_result(lambda: 1)) == vars(torch.compiler.assume_constant_result(lambda: 1))


@pytest.mark.parametrize("name", ["layer_norm", "swiglu", "gla", "retention", "sparse_attention", "fused_attention"])
def test_a_backward_pass_keeps_its_precision_in_a_region_of_autocast(name):
    compute, inputs = CASES[name](torch.float32, 16)

    def gradients(is_enabled):
        outputs = compute(*[one.requires_grad_() for one in inputs])
        with torch.autocast(DEVICE, torch.bfloat16, enabled=is_enabled):
            return torch.autograd.grad(outputs, inputs, [torch.ones_like(one) for one in outputs])

    assert all(map(torch.equal, gradients(True), gradients(False)))
