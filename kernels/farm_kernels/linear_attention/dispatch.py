"""Sends a call of GLA or retention to a step of decoding, or to its autograd function."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from farm_kernels.linear_attention import decoding
from farm_kernels.linear_attention.configs import padding_of_heads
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
    may_pad = schedule in ("chunk", "fused_chunk") and bounds is None and not torch.compiler.is_compiling()
    keys, values = padding_of_heads(k, v, is_gated=bool(gates)) if may_pad else (0, 0)
    if keys or values:
        added = (keys, keys, values, keys)
        tokens = tuple(pad(one, (0, more)) if more else one for one, more in zip(tokens, added, strict=False))
        initial = None if initial is None else pad(initial, (0, values, 0, keys))
    o, final = apply(function, *tokens, initial, bounds, scale, bool(wants_final), schedule)
    if keys or values:
        o = o[..., : v.shape[3]].contiguous()
        final = final[..., : k.shape[3], : v.shape[3]].contiguous() if wants_final else final
    return o, None if not wants_final else transposed(final) if v_first else final
