"""The configs that only large inputs are given, on inputs small enough for the interpreter, and the rules' choices."""

import pytest
import torch

from farm_kernels.launching import Card
from farm_kernels.sparse import Pattern, configs, schedules, sddmm_tiles, spmm_gathers, spmm_tiles
from farm_kernels.sparse.masks import make_mask
from farm_kernels.sparse.planning import plan
from kernel_checks import DEVICE, error, randn

pytestmark = pytest.mark.usefixtures("direct_launches")

H100 = Card(132, 227 * 1024, True)


@pytest.fixture
def case():
    torch.manual_seed(0)
    mask = torch.rand(70, 140, device=DEVICE) < 0.04
    mask[3] = True
    layout = plan(*mask.nonzero().unbind(1), (70, 140), True, (64, 128))
    values, b = randn(1, layout.entries), randn(1, 140, 40)
    return mask, layout, values, b, values.new_zeros(1, 70, 140).masked_scatter(mask, values).double() @ b.double()


@pytest.mark.parametrize(("split", "flipped"), [("tf32x3", True), ("bf16x6", False)])
def test_wide_tiles_in_either_split(case, split, flipped):
    mask, layout, values, b, sums = case
    layout = layout._replace(runs=layout.runs[:0])  # as in a large pattern that is too sparse to keep them
    config = configs.Product(64, 128, 32, split, warps=4, stages=3, flipped=flipped)
    a, out = randn(1, 70, 40), torch.full_like(values, torch.nan)
    sddmm_tiles.by_tiles(a, b, out, layout, config)
    assert error(out, (a.double() @ b.double().mT)[:, mask]) < 1e-6
    out = torch.full_like(a, torch.nan)
    spmm_tiles.by_tiles(values, b, out, layout, config)
    assert error(out, sums) < 1e-6


@pytest.mark.parametrize(("width", "chunks"), [(32, 1), (16, 2)])
def test_resident_programs_take_blocks_in_turn_with_teams_on_a_row(case, width, chunks):
    _, layout, values, b, sums = case
    out = torch.full_like(sums, torch.nan, dtype=torch.float32)
    config = configs.Gather(64, width, chunks=chunks, warps=16, team=2, unroll=4, sharers=2)
    spmm_gathers.by_rows(values, b, out, layout, config)
    assert error(out, sums) < 1e-6


@pytest.mark.parametrize(
    ("batches", "size", "kind", "sparsity", "for_sddmm", "for_spmm"),
    [
        (32, 512, "uniform", 0.5, "tiles", "tiles"),
        (32, 512, "uniform", 0.995, "entries", "rows"),
        (32, 512, "banded", 0.95, "tiles", "rows"),
        (8, 1024, "uniform", 0.5, "tiles", "tiles"),
        (8, 1024, "uniform", 0.95, "rows", "rows"),
        (8, 1024, "uniform", 0.995, "entries", "rows"),
        (8, 1024, "banded", 0.9, "tiles", "tiles"),
        (8, 1024, "full_rows", 0.98, "entries", "rows"),
    ],
)
def test_the_default_takes_tiles_where_they_are_well_filled(batches, size, kind, sparsity, for_sddmm, for_spmm):
    layout = Pattern.from_mask(make_mask(kind, size, sparsity).to(DEVICE)).layout
    work = configs.Work(batches=batches, width=256, itemsize=4, is_transposed=False, is_aligned=True, card=H100)
    assert schedules.for_sddmm(layout, work) == for_sddmm
    assert schedules.for_spmm(layout, work) == getattr(configs, f"spmm_{for_spmm}")(layout, work)
