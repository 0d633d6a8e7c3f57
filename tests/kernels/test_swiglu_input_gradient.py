"""dx as one product in CUDA C++. With no GPU, its source runs on a model of Hopper's instructions."""

import dataclasses

import pytest
import torch

from farm_kernels import launching
from farm_kernels.cuda import nvrtc
from farm_kernels.einsum.configs import Overrides
from farm_kernels.einsum.matmul.estimates import quickest
from farm_kernels.replaying import cache
from farm_kernels.swiglu import input_gradient as module
from farm_kernels.swiglu.configs import sums_in_one_product
from hopper_model import use_hopper_or_its_model
from kernel_checks import DEVICE

HOPPER = launching.Card(132, 227 * 1024, True, runs_hopper_cuda=True)


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """On two multiprocessors, so that a block takes several tiles, and at any size."""
    torch.manual_seed(0)
    use_hopper_or_its_model(monkeypatch)
    for one in (module, launching):
        monkeypatch.setattr(one, "card_of", lambda _: dataclasses.replace(HOPPER, multiprocessors=2))
    monkeypatch.setattr(module, "sums_in_one_product", lambda *_: True)
    made, launch = [], nvrtc.launch
    monkeypatch.setattr(nvrtc, "launch", lambda *given: made.append(launch(*given)))
    yield made
    module._product_for.cache_clear()


def force(monkeypatch, **choices):
    monkeypatch.setattr(module, "Overrides", lambda: Overrides(stages=3, **choices))


def operands(rows, inputs, width):
    """Small integers, whose sums are exact. NaN follows each weight."""
    weights = torch.full((2, width + 64, inputs), torch.nan, dtype=torch.half, device=DEVICE)
    w2, w1 = weights[:, :width].copy_(torch.randint(-3, 4, (2, width, inputs)))
    return torch.randint(-3, 4, (rows, 2 * width)).to(w1), w1, w2


def assert_exact(dab, w1, w2):
    assert torch.equal(module.input_gradient(dab, w1, w2), (dab.double() @ torch.cat((w1, w2)).double()).half())


@pytest.mark.parametrize(
    ("cluster", "transposed", "width"), [("1x2", False, 136), ("2x1", True, 136), ("1x1x2", False, 72)]
)
def test_both_terms_are_added_though_neither_ends_with_a_step(cluster, transposed, width, launches, monkeypatch):
    force(monkeypatch, rows=128, columns=64, cluster=cluster, transposed=transposed)
    assert_exact(*operands(261, 136, width))
    assert len(launches) == 1


def test_a_replay_takes_the_weights_that_it_is_given(launches, monkeypatch):
    monkeypatch.setattr(cache, "IS_ENABLED", True)
    force(monkeypatch, rows=128, columns=64, cluster="1x2", transposed=False)
    for given in [operands(9, 16, 24) for _ in range(4)]:
        assert_exact(*given)
    assert len(launches) == 4


@pytest.mark.parametrize(
    ("sizes", "restride"),
    [
        ((9, 16, 20), lambda w: w),
        ((9, 12, 24), lambda w: w),
        ((9, 16, 24), lambda w: w.T.contiguous().T),
        ((9, 16, 24), lambda w: torch.cat((w.flatten()[:1], w.flatten()))[1:].view(w.shape)),
    ],
    ids=["odd width", "odd inputs", "transposed", "misaligned"],
)
def test_what_the_copy_engine_cannot_load_takes_two_products(sizes, restride, launches):
    dab, w1, w2 = operands(*sizes)
    assert_exact(dab, w1, restride(w2))
    assert not launches


def test_row_counts_that_are_near_each_other_share_one_choice_of_tile():
    quickest.cache_clear()
    for rows in range(4033, 4097):
        module._product_for(rows, 2048, 1024, HOPPER)
    assert quickest.cache_info().misses == 1


def test_the_rule_leaves_long_sums_over_few_tiles_to_cublas():
    assert sums_in_one_product(4096, 2048, 1024, torch.half, HOPPER)
    assert not sums_in_one_product(64, 2**15, 8192, torch.half, HOPPER)
    assert not sums_in_one_product(512, 512, 8192, torch.half, HOPPER)
    assert not sums_in_one_product(4096, 2048, 1024, torch.float32, HOPPER)
    assert not sums_in_one_product(4096, 2048, 1024, torch.half, dataclasses.replace(HOPPER, runs_hopper_cuda=False))
