"""Adds up the partial results of a split sum, in a fixed order."""

import torch
import triton
import triton.language as tl

from farm_kernels.einsum.configs import REDUCTION_TILE
from farm_kernels.einsum.primitives import wait_for_previous
from farm_kernels.launching import cdiv, next_power_of_2
from farm_kernels.replaying import launch


def add_partials(partials: torch.Tensor, output: torch.Tensor, follows: bool) -> None:
    """`partials` is fp32 [splits, output.numel()]. If it `follows`, it is set up while they are being written."""
    splits, elements = partials.shape
    lanes = next_power_of_2(splits)
    block = max(8, REDUCTION_TILE // lanes)
    launch(
        einsum_reduction,
        (cdiv(elements, block),),
        *(partials, output, splits, elements, lanes, block, follows),
        launch_pdl=follows,
    )


@triton.jit
def einsum_reduction(
    partials: tl.tensor,
    output: tl.tensor,
    splits: tl.tensor,
    elements: tl.tensor,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
    FOLLOWS: tl.constexpr,
) -> None:
    if FOLLOWS:
        wait_for_previous()
    split = tl.arange(0, LANES)[:, None].to(tl.int64)
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < elements
    terms = tl.load(partials + split * elements + offsets[None, :], (split < splits) & inside[None, :], other=0.0)
    tl.store(output + offsets, tl.sum(terms, 0), inside)
