"""Sends a call of GLA or retention to a step of decoding, or to its autograd function."""

import torch
from torch import Tensor

from farm_kernels.linear_attention import decoding
from farm_kernels.linear_attention.inputs import checked_states, transposed
from farm_kernels.replaying import apply


def attend(
    function: type[torch.autograd.Function],
    schedule: str,
    tokens: tuple[Tensor, ...],
    scale: float,
    initial: Tensor | None,
    wants_final: bool,
    v_first: bool,
    bounds: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    """`tokens` are q, k and v, and for GLA the gates, all checked and contiguous."""
    q, k, v, *gates = tokens
    initial, bounds = checked_states(q, v, initial, bounds, v_first)
    if schedule == "fused_recurrent" and decoding.is_a_step(bounds, *tokens, initial):
        g = gates[0] if gates else None
        o, final = decoding.step(q, k, v, g, initial, bounds, scale, bool(wants_final), bool(v_first))
        return o, final if wants_final else None
    initial = transposed(initial) if v_first else initial
    o, final = apply(function, *tokens, initial, bounds, scale, bool(wants_final), schedule)
    return o, None if not wants_final else transposed(final) if v_first else final
