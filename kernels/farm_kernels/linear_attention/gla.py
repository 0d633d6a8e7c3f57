"""Gated linear attention: S_t = diag(exp g_t) S_{t-1} + k_t v_tᵀ, and o_t = scale · q_tᵀ S_t.

q, k and g are [B,T,H,K], v and o are [B,T,H,V], and a state is fp32 [B,H,K,V]. Any g ≤ 0 is right, −inf included.
With `cu_seqlens`, B is 1 and each sequence has a state of its own. With `state_v_first`, a state is [B,H,V,K].
The keywords are those of FLA's functions of the same names.
"""

from typing import Any

import torch
from torch import Tensor

from farm_kernels.arguments import require_tensor
from farm_kernels.launching import launcher
from farm_kernels.linear_attention import chunk_gradients, recurrent
from farm_kernels.linear_attention.dispatch import attend
from farm_kernels.linear_attention.inputs import checked_tokens, has_no_state, new_state, refuse
from farm_kernels.linear_attention.scans import scan_of
from farm_kernels.linear_attention.sequences import Sequences
from farm_kernels.replaying import once_differentiable, replayed


def chunk_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    *,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    return_intermediate_states: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """States at intervals first, then outputs in parallel. With heads enough to fill the card, `fused_chunk_gla`.

    `cu_seqlens_cpu` is not read, since the host never needs the lengths.
    """
    refuse(return_intermediate_states=return_intermediate_states)
    return _gla("chunk", q, k, v, g, scale, initial_state, output_final_state, state_v_first, cu_seqlens)


def fused_chunk_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    *,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Chunk by chunk in one pass, with the state on chip."""
    return _gla("fused_chunk", q, k, v, g, scale, initial_state, output_final_state, state_v_first, cu_seqlens)


def fused_recurrent_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    *,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    gk: Tensor | None = None,
    gv: None = None,
    reverse: bool = False,
    out: None = None,
) -> tuple[Tensor, Tensor | None]:
    """Token by token, with the state on chip. `gk` is FLA's name for `g`. A step of decoding is one launch."""
    refuse(gv=gv, reverse=reverse, out=out)
    gates = gk if g is None else g
    if gates is None or (g is not None and gk is not None):
        raise ValueError("g or gk must be given, and not both: they are two names for the gates")
    return _gla("fused_recurrent", q, k, v, gates, scale, initial_state, output_final_state, state_v_first, cu_seqlens)


@replayed
def _gla(
    schedule: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    scale: float | None,
    initial: Tensor | None,
    wants_final: bool,
    v_first: bool,
    bounds: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v, scale = checked_tokens(q, k, v, scale)
    require_tensor("g", g, shape=q.shape, device=q.device)
    return attend(_Gla, schedule, (q, k, v, g.contiguous()), scale, initial, wants_final, v_first, bounds)


class _Gla(torch.autograd.Function):
    """The forward pass saves nothing but its inputs; the backward pass finds the states again."""

    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        g: Tensor,
        initial: Tensor | None,
        bounds: Tensor | None,
        scale: float,
        wants_final: bool,
        schedule: str,
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(q, k, v, g, initial, bounds)
        ctx.scale, ctx.wants_final, ctx.schedule = scale, wants_final, schedule
        return _forward(q, k, v, g, initial, bounds, scale, wants_final, schedule)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, do: Tensor, dfinal: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, g, initial, bounds = ctx.saved_tensors
        upstream = do.contiguous(), dfinal.contiguous() if ctx.wants_final else None
        dq, dk, dv, dg, dinitial = _backward(q, k, v, g, initial, bounds, *upstream, ctx.scale, ctx.schedule)
        return dq, dk, dv, dg, None if initial is None else dinitial, None, None, None, None


@launcher(
    "gla_forward",
    lambda q, k, v, g, initial, bounds, scale, wants_final, schedule: (
        torch.empty_like(v),
        new_state(q, v, bounds, wants_final),
    ),
)
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    initial: Tensor | None,
    bounds: Tensor | None,
    scale: float,
    wants_final: bool,
    schedule: str,
) -> tuple[Tensor, Tensor]:
    sequences, final = Sequences.of(q, bounds), new_state(q, v, bounds, wants_final)
    if has_no_state(q, v, sequences):
        return torch.zeros_like(v), final
    wanted_final = final if wants_final else None
    if schedule == "fused_recurrent":
        return recurrent.outputs((q, k, v, g), initial, wanted_final, sequences, scale), final
    return scan_of((q, k, v, g), initial, sequences, scale, schedule == "chunk").outputs(wanted_final), final


@launcher(
    "gla_backward",
    lambda q, k, v, g, initial, bounds, *_: (
        *map(torch.empty_like, (q, k, v, g)),
        new_state(q, v, bounds, initial is not None),
    ),
)
def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    initial: Tensor | None,
    bounds: Tensor | None,
    do: Tensor,
    dfinal: Tensor | None,
    scale: float,
    schedule: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    sequences, dinitial = Sequences.of(q, bounds), new_state(q, v, bounds, initial is not None)
    wanted_dinitial = None if initial is None else dinitial
    if has_no_state(q, v, sequences):
        dq, dk, dv, dg = map(torch.zeros_like, (q, k, v, g))
    elif schedule == "fused_recurrent":
        dv = recurrent.outputs((k, q, do, g), dfinal, wanted_dinitial, sequences, scale, reverse=True)
        dq, dk, dg = recurrent.key_gradients((q, k, v, g), do, initial, dfinal, sequences, scale)
    else:
        scan = scan_of((q, k, v, g), initial, sequences, scale, schedule == "chunk")
        states, state_gradients = scan.new_states(), scan.new_states()
        scan.record_states(states)
        dv = scan.flowing_back(do, dfinal).outputs(wanted_dinitial, state_gradients)
        del scan  # and its decayed operands, whose memory the gradients can take
        dq, dk, dg = chunk_gradients.key_gradients((q, k, v, g), do, states, state_gradients, sequences, scale)
    return dq, dk, dv, dg, dinitial
