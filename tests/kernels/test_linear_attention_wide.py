"""The scan for wide heads."""

import dataclasses
import math

import pytest
import torch

from farm_kernels import launching
from farm_kernels.linear_attention import configs, scans
from kernel_checks import DEVICE, randn
from linear_attention_cases import (
    GATED,
    MAIN,
    assert_right,
    inputs,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def wide(monkeypatch):
    """Makes inputs whose heads are so many tiles wide, and checks that they took the wide scan."""
    tile, taken = 128 if DEVICE == "cuda" else 16, []
    card = dataclasses.replace(launching.card_of(torch.device(DEVICE)), multiprocessors=132)
    monkeypatch.setattr(scans, "card_of", lambda device: card)
    if DEVICE != "cuda":
        monkeypatch.setattr(launching, "card_of", lambda device: dataclasses.replace(card, is_hopper_or_later=True))
        small = configs.Config(tile, tile, 4, 3, by_engine=True)
        monkeypatch.setattr(
            scans, "wide_config", lambda k, *_, **__: dataclasses.replace(small, tiles=1 + (k.shape[3] > tile))
        )
    elif not card.has_hoppers_shared_memory or card.has_tensor_memory:
        pytest.skip("needs Hopper, or the interpreter")
    monkeypatch.setattr(scans.wide_scan, "pre_run_hooks", [lambda *_, **__: taken.append(None)])
    in_cuda = scans.launch_scan
    monkeypatch.setattr(scans, "launch_scan", lambda *given: taken.append(None) or in_cuda(*given))
    yield lambda name, keys, values, **others: inputs(name, k=int(keys * tile), v=int(values * tile), **others)
    assert taken


@pytest.mark.parametrize(("keys", "values"), [(1, 2), (1.5, 1.25), (2.5, 0.75)])
@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_wide_heads(wide, name, keys, values):
    assert_right(name, wide(name, keys, values, b=2, t=70, h=1 + (keys == 1), states=2), scale=-0.3)


@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_wide_heads_run_in_spans(wide, name, monkeypatch):
    launched = []
    monkeypatch.setattr(scans.carry_over_spans, "pre_run_hooks", [lambda *_, **__: launched.append(None)])
    tensors = wide(name, 2, 1, t=600 if DEVICE == "cuda" else 300, h=1, states=1)
    if name in GATED:
        tensors["g"] *= 0.01
    assert_right(name, tensors)
    assert len(launched) >= 3


@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_wide_heads_of_odd_sizes_are_padded(wide, name, monkeypatch):
    monkeypatch.setattr(configs, "wide_config", scans.wide_config)
    tensors = wide(name, 1.99, 1.99, t=40, h=1, states=1)
    assert tensors["k"].shape[3] % 8
    for _ in range(3):  # on a GPU, the last is a replay
        assert_right(name, tensors)


@pytest.mark.parametrize("gate", [0.5, -5, -1e30, -math.inf])
def test_strong_gates_in_one_chunk_of_a_wide_head(wide, gate):
    tensors = wide("chunk_gla", 2, 1, t=130, h=1, states=1)
    tensors["g"] *= 0.1
    tensors["g"][:, 64 : 96 if gate == -5 else 65, :, 3:] = gate
    assert_right("chunk_gla", tensors)


@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_the_engine_takes_any_stride_on_an_axis_of_size_1(wide, name):
    def oddly_strided(tensor):
        return tensor.as_strided(tensor.shape, (*tensor.stride()[:2], 1, 1))

    tensors = {part: oddly_strided(one) for part, one in wide(name, 2, 1, t=5, h=1).items()}
    assert_right(name, tensors, {"o": oddly_strided(randn(*tensors["v"].shape, dtype=MAIN))})
