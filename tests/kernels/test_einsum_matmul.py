"""The products in CUDA C++. With no GPU, their source runs on a model of Hopper's instructions."""

import dataclasses
import itertools

import pytest
import torch

from farm_kernels import launching
from farm_kernels.einsum import running
from farm_kernels.einsum.configs import Overrides
from farm_kernels.einsum.matmul import configs
from farm_kernels.einsum.matmul.estimates import quickest
from farm_kernels.einsum.matmul.launching import MatmulLaunch, source_of
from farm_kernels.replaying import cache, replayed
from hopper_model import machine_code_of, needs_nvrtc, use_hopper_or_its_model
from kernel_checks import DEVICE

HOPPER = launching.Card(132, 227 * 1024, True)


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    """With two multiprocessors, so that a block takes several tiles."""
    torch.manual_seed(0)
    use_hopper_or_its_model(monkeypatch)
    monkeypatch.setattr(running, "card_of", lambda _: launching.Card(2, HOPPER.shared_memory_bytes, True))


def operands(spec, dtype, **sizes):
    """Small integers, whose sums are exact. They lie inside larger tensors of NaN."""
    made = []
    for letters in spec.partition("->")[0].split(","):
        height, width = (sizes[one] for one in letters)
        whole = torch.full((height + 2, width // 8 * 8 + 16), torch.nan, dtype=dtype, device=DEVICE)
        made.append(whole[1:-1, 8 : 8 + width].copy_(torch.randint(-4, 5, (height, width))))
    return made


def assert_exact(spec, a, b, product):
    assert torch.equal(product, torch.einsum(spec, a.double(), b.double()).to(a.dtype))


@pytest.mark.parametrize(
    ("spec", "dtype", "rows", "columns", "cluster"),
    [
        ("mk,nk->mn", torch.bfloat16, 128, 256, "1x1"),
        ("mk,kn->mn", torch.half, 192, 96, "1x2"),
        ("kn,km->mn", torch.bfloat16, 256, 96, "2x1"),
        ("km,nk->mn", torch.half, 192, 176, "1x1x2"),
        ("mk,kn->mn", torch.bfloat16, 256, 160, "1x1x2"),
        ("mk,nk->mn", torch.bfloat16, 128, 64, "1x4"),
        ("km,kn->mn", torch.half, 128, 64, "2x2"),
    ],
)
def test_tiles_cover_ragged_matrices_once_in_uneven_groups(spec, dtype, rows, columns, cluster):
    forced = Overrides(cuda=True, rows=rows, columns=columns, cluster=cluster, group=2, stages=3, transposed=False)
    a, b = operands(spec, dtype, m=2 * rows + 5, n=2 * columns + 8, k=4 * 64 + 3)
    assert isinstance(running.prepare(spec, a, b, None, {}, forced)[1], MatmulLaunch)
    assert_exact(spec, a, b, running.contract(spec, a, b, None, {}, forced))


@pytest.mark.parametrize(
    ("spec", "rows", "columns", "cluster"), [("mk,nk->mn", 256, 144, "2x1"), ("km,nk->mn", 192, 128, "1x2")]
)
def test_the_transpose_is_stored_as_the_output_itself(spec, rows, columns, cluster):
    forced = Overrides(cuda=True, rows=rows, columns=columns, cluster=cluster, stages=3, transposed=True)
    a, b = operands(spec, torch.bfloat16, m=2 * columns + 5, n=rows + 72, k=4 * 64 + 3)
    assert_exact(spec, a, b, running.contract(spec, a, b, None, {}, forced))


@pytest.mark.gpu
@pytest.mark.parametrize("spec", ["mk,nk->mn", "mk,kn->mn", "km,kn->mn", "km,nk->mn"])
@pytest.mark.parametrize("cluster", ["1x1", "1x2", "2x1", "2x2", "4x1", "1x1x2"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_every_layout_and_cluster_on_a_whole_card(spec, cluster, dtype, monkeypatch):
    monkeypatch.setattr(running, "card_of", launching.card_of)
    a, b = operands(spec, dtype, m=3001, n=2600, k=1003)
    for rows, columns in ((128, 256), (192, 176 if spec == "mk,nk->mn" else 96), (256, 160)):
        plain = Overrides(cuda=True, rows=rows, columns=columns, cluster=cluster, transposed=False)
        for forced in (plain, dataclasses.replace(plain, transposed=cluster != "1x1x2")):
            assert_exact(spec, a, b, running.contract(spec, a, b, None, {}, forced))


def test_a_replay_multiplies_the_tensors_that_it_is_given(monkeypatch):
    monkeypatch.setattr(cache, "IS_ENABLED", True)
    spec, calls = "mk,nk->mn", []
    forced = Overrides(cuda=True, rows=128, columns=256, cluster="1x1", stages=3)

    @replayed
    def product(a, b):
        calls.append(a.shape)
        return running.contract(spec, a, b, None, {}, forced)

    for a, b in [operands(spec, torch.bfloat16, m=9, n=16, k=24) for _ in range(4)]:
        assert_exact(spec, a, b, product(a, b))
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("spec", "shapes", "dtype"),
    [
        ("mk,kn->mn", [(16, 16), (16, 16)], torch.float32),
        ("mk,kn->mn", [(16, 12), (12, 16)], torch.half),
        ("mk,nk->mn", [(16, 16), (12, 16)], torch.half),
        ("bmk,bkn->bmn", [(2, 16, 16), (2, 16, 16)], torch.half),
        ("mk,n->mn", [(16, 16), (16,)], torch.half),
        ("(m+k)c,kn->mn", [(32, 1), (16, 16)], torch.half),
    ],
)
def test_other_contractions_are_left_to_triton(spec, shapes, dtype):
    a, b = (torch.empty(shape, dtype=dtype, device=DEVICE) for shape in shapes)
    out_shape = (16, 16) if "+" in spec else None
    assert isinstance(running.prepare(spec, a, b, out_shape, {}, Overrides(cuda=True))[1], running.Launches)


@pytest.mark.parametrize(
    ("m", "n", "k", "is_in_cuda"),
    [
        (4096, 1152, 4304, True),
        (16, 8192, 32768, False),
        (512, 512, 512, False),
        (256, 256, 2**18, False),  # few tiles, which need a split sum
        (100_000, 320, 448, True),  # Triton's tiles would pad it by a fifth
    ],
)
def test_the_rule_takes_it_for_large_products_that_tritons_tiles_fit_badly(m, n, k, is_in_cuda, monkeypatch):
    def launches(card, forced=None):
        monkeypatch.setattr(running, "card_of", lambda _: card)
        a, b = (torch.empty(shape, dtype=torch.half, device="meta") for shape in ((m, k), (k, n)))
        return running.prepare("mk,kn->mn", a, b, None, {}, forced)[1]

    able = dataclasses.replace(HOPPER, runs_hopper_cuda=True)
    assert isinstance(launches(able), MatmulLaunch) == is_in_cuda
    others = [launches(HOPPER), launches(able, Overrides(cuda=False)), launches(able, Overrides(rows=128))]
    assert all(isinstance(one, running.Launches) for one in others)


@pytest.mark.parametrize("sizes", [(65536, 1536, 384), (4096, 28672, 512), (16384, 4864, 896)])
def test_short_sums_avoid_tiles_that_are_stored_in_narrow_chunks(sizes):
    assert quickest(configs.Shape(*sizes, False, False), HOPPER, Overrides())[1].chunk_columns == 64


@pytest.mark.parametrize(
    "given", [{"cluster": "1x1x3"}, {"cluster": "3x3"}, {"stages": 1}, {"stages": 12}, {"rows": 64}, {"columns": 72}]
)
def test_a_forced_config_that_cannot_run_is_refused(given):
    a, b = operands("mk,nk->mn", torch.bfloat16, m=100, n=64, k=192)
    with pytest.raises(ValueError, match=f"no config with .*{next(iter(given))}="):
        running.contract("mk,nk->mn", a, b, None, {}, Overrides(cuda=True, **given))


def test_every_config_fits_a_card_and_has_room_to_store():
    for is_transposed in (False, True):
        for one in configs.configs_for(configs.Shape(4096, 4096, 4096, False, is_transposed), HOPPER, Overrides()):
            assert one.shared_bytes <= HOPPER.shared_memory_bytes
            assert one.stages >= 3
            assert one.chunks >= 1


@needs_nvrtc
def test_the_widest_tiles_neither_spill_nor_wait_within_the_loop():
    for rows, cluster in itertools.product((128, 192, 256), ("1x2", "2x1", "1x1x2")):
        shape = configs.Shape(4096, 4096, 4096, True, False, output_is_transposed=cluster == "1x2")
        *_, widest = configs.configs_for(shape, HOPPER, Overrides(rows=rows, cluster=cluster))
        code = machine_code_of(source_of(shape, widest, is_bf16=cluster == "1x1x2"))
        assert "STL" not in code
        assert code.count("DEPBAR.LE gsb0, 0x0") == 1
