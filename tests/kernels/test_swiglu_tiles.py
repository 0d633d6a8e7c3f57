"""Which tiles SwiGLU takes on Hopper, and how they are dealt out over the card."""

import dataclasses

import pytest
import torch

from farm_kernels import launching
from farm_kernels.swiglu import backward, configs, forward, product
from kernel_checks import DEVICE
from swiglu_cases import HALVES, assert_right, inputs


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def small_hopper(monkeypatch):
    """Hopper's schedule on four multiprocessors, so that small sizes give each several tiles."""
    card = launching.Card(4, 227 * 1024, is_hopper_or_later=True)
    if DEVICE == "cuda" and not launching.card_of(torch.device(DEVICE, 0)).is_hopper_or_later:
        pytest.skip("needs Hopper, or the interpreter")
    for module in (launching, forward, backward, product):
        monkeypatch.setattr(module, "card_of", lambda device: card)
    monkeypatch.setattr(configs, "IS_NEW_COMPILER", False)
    monkeypatch.setattr(configs, "_LEAST_FILL", 0)
    tilings = []
    monkeypatch.setattr(
        product, "Tiling", lambda *fields, new=product.Tiling: tilings.append(new(*fields)) or tilings[-1]
    )
    return tilings


@pytest.mark.parametrize(
    ("shape", "bias", "schedules"),
    [
        ((600, 520, 88, 520), True, [(True, 4), (True, 4)]),
        ((300, 584, 264, 520), False, [(True, 4), (True, 2)]),
        ((100, 64, 840, 64), True, [(False, 1), (False, 1)]),
        ((65, 520, 136, 520), True, [(True, 2), (True, 4)]),
    ],
)
def test_hoppers_tiles_are_deferred_and_its_last_wave_is_cut_up(small_hopper, shape, bias, schedules):
    assert_right(inputs(*shape, torch.float16, bias))
    assert [(tiling.deferred, tiling.pieces) for tiling in small_hopper] == schedules


@pytest.mark.parametrize(
    ("shape", "tile"),
    [
        ((1, 520, 40, 24), (16, 16)),
        ((30, 136, 104, 24), (32, 32)),
        ((64, 72, 776, 24), (64, 64)),
        ((100, 72, 8, 24), (64, 16)),
    ],
)
def test_few_rows_get_tiles_enough_for_every_multiprocessor(small_hopper, shape, tile):
    assert_right(inputs(*shape, torch.float16))
    assert (small_hopper[0].rows, small_hopper[0].columns) == tile


@pytest.mark.parametrize("dtype", HALVES)
def test_tiles_that_would_leave_the_card_idle_give_way_to_a_plain_product(small_hopper, monkeypatch, dtype):
    monkeypatch.setattr(configs, "_LEAST_FILL", 0.5)
    assert_right(inputs(133, 24, 72, 40, dtype))
    assert [tiling.bands for tiling in small_hopper] == [2]


@pytest.mark.parametrize(
    ("rows", "width", "is_fused"),
    [(132 * 128, 256, True), (66 * 128, 256, True), (67 * 128, 256, False), (2**20, 384, False), (64, 2**15, False)],
)
def test_the_backward_kernel_is_fused_where_its_waves_are_nearly_full(rows, width, is_fused):
    card = launching.Card(132, 227 * 1024, is_hopper_or_later=True)
    assert configs.backward_config(rows, width, torch.half, True, False, card).fused == is_fused


def test_newer_compilers_sum_the_biases_in_narrower_chunks(small_hopper, monkeypatch):
    monkeypatch.setattr(configs, "IS_NEW_COMPILER", True)
    assert_right(inputs(600, 8, 88, 520, torch.float16))
    assert (small_hopper[1].chunks, small_hopper[1].deferred, small_hopper[1].pieces) == (8, True, 4)


@pytest.mark.parametrize("shape", [(1100, 264, 88, 264), (1100, 64, 88, 64)])
def test_a_long_product_is_split_into_launches(small_hopper, monkeypatch, shape):
    for kernel, config in configs.BY_ENGINE.items():
        monkeypatch.setitem(configs.BY_ENGINE, kernel, dataclasses.replace(config, most_steps=1))
    assert_right(inputs(*shape, torch.float16, True))
    assert [(tiling.deferred, tiling.pieces) for tiling in small_hopper] == [(shape[1] > 64, 4)] * 2


@pytest.mark.parametrize(
    ("tiles", "steps", "ends"), [(0, 5, [0]), (8, 5, [8]), (9, 5, [8, 9]), (20, 5, [8, 16, 20]), (9, 99, [4, 8, 9])]
)
def test_launches_hold_whole_waves_and_every_tile_once(tiles, steps, ends):
    assert product._stretches(tiles, 4, steps, 10) == list(zip([0, *ends], ends, strict=False))


@pytest.mark.skipif(DEVICE == "cuda", reason="these tiles are too small for the card")
@pytest.mark.parametrize("steps", [2, 3, 7])
def test_every_chunk_gets_its_turn_whatever_the_length_of_the_sum(small_hopper, monkeypatch, steps):
    for kernel in configs.BY_ENGINE:
        small = dataclasses.replace(configs.BY_ENGINE[kernel], rows=16, columns=64, depth=16, chunks=2, group=2)
        monkeypatch.setitem(configs.BY_ENGINE, kernel, dataclasses.replace(small, most_pieces=1))
    assert_right(inputs(70, 16 * steps, 72, 16 * steps, torch.float16))
    assert [tiling.deferred for tiling in small_hopper] == [True, True]
