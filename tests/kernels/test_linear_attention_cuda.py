"""The wide scan and the gradients in CUDA C++. With no GPU, their source runs on a model of Hopper's instructions."""

import itertools
import math

import pytest
import torch

from farm_kernels import launching
from farm_kernels.linear_attention import chunk_gradients, configs, cuda_gradients, cuda_scan, scans, wide_operands
from hopper_model import machine_code_of, needs_nvrtc, use_hopper_or_its_model
from kernel_checks import DEVICE, randn
from linear_attention_cases import assert_right, inputs


@pytest.fixture
def forms(monkeypatch):
    """Of the kernels that have run."""
    torch.manual_seed(0)
    use_hopper_or_its_model(monkeypatch)
    hopper, taken, kernel_of = launching.Card(132, 227 * 1024, True), set(), cuda_scan.kernel_of
    monkeypatch.setattr(scans, "wide_config", lambda k, *_, **__: configs.in_cuda(k.shape[3]))
    monkeypatch.setattr(cuda_scan, "kernel_of", lambda form: taken.add(form) or kernel_of(form))
    if DEVICE == "cpu":
        for module in (launching, scans):
            monkeypatch.setattr(module, "card_of", lambda device: hopper)
        for module in (scans, chunk_gradients, wide_operands):
            monkeypatch.setattr(module, "chunk_size", lambda dtype: 64)
        monkeypatch.setattr(scans, "launch_scan", launch_in_bf16)
    return taken


def launch_in_bf16(tensors, *others):
    """Around it, Triton's interpreter has fp32 in place of bf16."""
    given = {name: getattr(tensors, name) for name in ("q", "k", "scores", "v", "o", "states")}
    assert not any(one.data_ptr() % 16 for one in given.values() if one is not None)
    narrow = {name: one.bfloat16() for name, one in given.items() if one is not None}
    cuda_scan.launch_scan(tensors._replace(**narrow), *others)
    for name in narrow.keys() & {"o", "states"}:
        given[name].copy_(narrow[name])


@pytest.fixture
def gradients_in_cuda(monkeypatch):
    """With two blocks, which take several tiles each."""
    torch.manual_seed(0)
    use_hopper_or_its_model(monkeypatch)
    small, launched = launching.Card(2, 227 * 1024, True), []

    def in_bf16(tensors, scale):
        narrow = cuda_gradients.Tensors(*(one.bfloat16() for one in tensors))
        launched.append(cuda_gradients.launch_gradients(narrow, scale))
        for name in ("dq", "dk", "dg"):
            getattr(tensors, name).copy_(getattr(narrow, name))

    monkeypatch.setattr(chunk_gradients, "launch_gradients", in_bf16)
    monkeypatch.setattr(cuda_gradients, "card_of", lambda device: small)
    if DEVICE == "cpu":
        monkeypatch.setattr(chunk_gradients, "has_gradients_in_cuda", lambda k, g: True)
        monkeypatch.setattr(launching, "card_of", lambda device: small)
        for module in (scans, chunk_gradients):
            monkeypatch.setattr(module, "chunk_size", lambda dtype: 64)
    yield
    assert launched


def slowly_decaying(name, **sizes):
    tensors = inputs(name, dtype=torch.bfloat16, **sizes)
    return tensors | ({"g": tensors["g"] * 0.02} if "g" in tensors else {})


@pytest.mark.parametrize(("name", "count"), [("chunk_gla", 3), ("chunk_retention", 2)])
def test_ragged_blocks_of_keys_values_and_tokens(name, count, forms):
    assert_right(name, slowly_decaying(name, b=2, t=70, h=2, k=264, v=136, states=2), scale=-0.3)
    assert len(forms) == count


@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_spans_that_outlast_the_stages(name, forms):
    assert_right(name, slowly_decaying(name, t=530, h=1, k=136, v=136 if name == "chunk_retention" else 8, states=1))
    assert {form.reverse for form in forms if not (form.has_output or form.keeps_states)} == {False, True}


def test_a_reset_and_an_upstream_gradient_that_is_not_aligned(forms):
    tensors = slowly_decaying("chunk_gla", t=130, h=1, k=136, v=8, states=1)
    tensors["g"][:, 70, :, 3:] = -math.inf
    assert_right("chunk_gla", tensors, {"o": randn(1 + 130 * 8, dtype=torch.bfloat16)[1:].view(1, 130, 1, 8)})
    assert forms


@pytest.mark.parametrize(("k", "v", "decay"), [(40, 8, 1), (128, 72, 0.02), (64, 8, 10)])
def test_the_gradients_of_ragged_tiles(k, v, decay, gradients_in_cuda):
    tensors = inputs("chunk_gla", b=2, t=70, h=2 if k < 64 else 1, k=k, v=v, dtype=torch.bfloat16, states=2)
    assert_right("chunk_gla", tensors | {"g": tensors["g"] * decay}, scale=-0.3)


def test_the_gradients_where_single_keys_are_reset(gradients_in_cuda, forms):
    tensors = slowly_decaying("chunk_gla", t=200, h=1, k=136, v=72, states=1)
    tensors["g"][:, 70, :, 75], tensors["g"][:, 199, :, 135], tensors["g"][:, 130, :, 9] = -math.inf, -120, -1e30
    assert_right("chunk_gla", tensors)


@pytest.mark.gpu
@pytest.mark.parametrize(("k", "v"), [(64, 64), (128, 128), (192, 104), (256, 512)])
def test_the_gradients_on_a_whole_card_with_strong_gates_here_and_there(k, v):
    torch.manual_seed(0)
    tensors = inputs("chunk_gla", b=2, t=400, h=8192 // (k + v), k=k, v=v, dtype=torch.bfloat16, states=2)
    tensors["g"][:, ::150, 1::3, ::100] = -math.inf
    tensors["g"][:, :, ::3] *= 0.02
    assert_right("chunk_gla", tensors)


@pytest.mark.parametrize(
    ("k", "v", "is_gated", "with_nvrtc", "without"),
    [
        (128, 128, True, None, None),
        (128, 256, True, "cuda", "triton"),
        (128, 256, False, None, None),
        (96, 192, False, None, None),
        (192, 96, False, "cuda", "triton"),
        (512, 256, False, "cuda", "triton"),
    ],
)
def test_the_rule_takes_it_for_wide_heads(k, v, is_gated, with_nvrtc, without, monkeypatch):
    def chosen(**facts):
        monkeypatch.setattr(configs, "card_of", lambda _: launching.Card(132, 227 * 1024, True, **facts))
        config = configs.wide_config(*(torch.empty(size, dtype=torch.bfloat16) for size in (k, v)), is_gated)
        return config and ("cuda" if config.in_cuda else "triton")

    assert (chosen(runs_hopper_cuda=True), chosen()) == (with_nvrtc, without)


@pytest.mark.gpu
@pytest.mark.parametrize(("k", "v"), [(96, 192), (128, 256), (256, 432), (256, 512)])
@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_a_whole_card(name, k, v, forms):
    assert_right(name, slowly_decaying(name, b=2, t=700, h=5, k=k, v=v, states=2))
    assert forms


@needs_nvrtc
def test_the_largest_forms_neither_spill_nor_wait_more_than_they_ask_to():
    for is_gated, keeps_states in itertools.product((False, True), repeat=2):
        code = machine_code_of(cuda_scan.kernel_of(cuda_scan.Form(256, is_gated, True, keeps_states, True)).text)
        assert "STL" not in code
        assert code.count("DEPBAR.LE gsb0, 0x0") == (2 if is_gated else 3)


@needs_nvrtc
def test_the_gradients_spill_little_and_wait_no_more_than_they_ask_to():
    code = machine_code_of(cuda_gradients.kernel().text)
    assert code.count("STL") <= 16
    assert code.count("DEPBAR.LE gsb0, 0x0") == 8
