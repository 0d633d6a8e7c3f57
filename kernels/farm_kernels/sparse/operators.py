"""Each operation as one launch of the schedule that is asked for, or else of the one that should be fastest."""

import torch

from farm_kernels.launching import card_of, launcher
from farm_kernels.sparse import (
    configs,
    dense_product,
    row_softmax,
    schedules,
    sddmm_gathers,
    sddmm_tiles,
    spmm_gathers,
    spmm_tiles,
)
from farm_kernels.sparse.layout import unflatten
from farm_kernels.sparse.strides import with_contiguous_rows

_SPMM_CONFIGS = {None: schedules.for_spmm, "rows": configs.spmm_rows, "tiles": configs.spmm_tiles}


def _empty_values(
    a: torch.Tensor, b: torch.Tensor, tensors: list[torch.Tensor], numbers: list[int], schedule: str | None
) -> torch.Tensor:
    return a.new_empty((a.shape[0], tensors[0].shape[0]))


@launcher("sddmm", _empty_values)
def sddmm(
    a: torch.Tensor, b: torch.Tensor, tensors: list[torch.Tensor], numbers: list[int], schedule: str | None
) -> torch.Tensor:
    out = _empty_values(a, b, tensors, numbers, schedule)
    if not out.numel() or not a.numel():
        return out.zero_()
    layout = unflatten(tensors, numbers)
    work = configs.work_of(b, card_of(a.device))
    schedule = schedule or schedules.for_sddmm(layout, work)
    if schedule == "tiles":
        sddmm_tiles.by_tiles(a, b, out, layout, configs.sddmm_tiles(layout, work))
    elif schedule == "rows":
        sddmm_gathers.by_rows(a, b, out, layout, configs.sddmm_rows(layout, work))
    else:
        sddmm_gathers.by_entries(a, b, out, layout, configs.sddmm_entries(work))
    return out


def _empty_sums(
    values: torch.Tensor, dense: torch.Tensor, tensors: list[torch.Tensor], numbers: list[int], schedule: str | None
) -> torch.Tensor:
    return dense.new_empty((dense.shape[0], unflatten(tensors, numbers).rows, dense.shape[2]))


@launcher("spmm", _empty_sums)
def spmm(
    values: torch.Tensor, dense: torch.Tensor, tensors: list[torch.Tensor], numbers: list[int], schedule: str | None
) -> torch.Tensor:
    out = _empty_sums(values, dense, tensors, numbers, schedule)
    if not out.numel() or not values.numel():
        return out.zero_()
    layout, values = unflatten(tensors, numbers), with_contiguous_rows(values)
    work = configs.work_of(dense, card_of(dense.device))
    config = _SPMM_CONFIGS[schedule](layout, work)
    if isinstance(config, configs.Product):
        spmm_tiles.by_tiles(values, dense, out, layout, config)
    else:
        spmm_gathers.by_rows(values, dense, out, layout, config)
    return out


def _empty_softmax(
    x: torch.Tensor, dy: torch.Tensor | None, tensors: list[torch.Tensor], numbers: list[int]
) -> torch.Tensor:
    return x.new_empty(x.shape)


@launcher("sparse_softmax", _empty_softmax)
def softmax(x: torch.Tensor, dy: torch.Tensor | None, tensors: list[torch.Tensor], numbers: list[int]) -> torch.Tensor:
    """With `dy`, x is the softmax, and the result is the gradient of its input."""
    out = _empty_softmax(x, dy, tensors, numbers)
    if out.numel():
        layout = unflatten(tensors, numbers)
        dy = None if dy is None else with_contiguous_rows(dy)
        row_softmax.normalise(with_contiguous_rows(x), dy, out, layout, configs.softmax(layout))
    return out


def _empty_product(a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    return a.new_empty((*a.shape[:2], b.shape[2]))


@launcher("masked_product", _empty_product)
def product(a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    out = _empty_product(a, b, mask)
    if out.numel():
        config = configs.dense_product(a.shape[1], b.shape[2], configs.work_of(b.mT, card_of(a.device)))
        dense_product.multiply(a, b, mask, out, config)
    return out
