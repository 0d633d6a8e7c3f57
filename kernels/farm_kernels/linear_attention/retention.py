"""Retention: gated linear attention whose gate is log1p(−2^(−5−h)) for head h. The shapes are as in gla.py.

The decay is the same for every key, so each gradient is a retention too, with its arguments exchanged.
"""

from typing import Any

import torch
from torch import Tensor

from farm_kernels.launching import launcher
from farm_kernels.linear_attention import parallel, recurrent
from farm_kernels.linear_attention.dispatch import attend
from farm_kernels.linear_attention.inputs import checked_tokens, has_no_state, new_state, refuse, transposed
from farm_kernels.linear_attention.reference import retention_gates
from farm_kernels.linear_attention.scans import scan_of
from farm_kernels.linear_attention.sequences import Sequences
from farm_kernels.replaying import once_differentiable, replayed


def chunk_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """States at intervals first, then outputs in parallel. With heads enough to fill the card, it takes one pass."""
    return _retention("chunk", q, k, v, scale, initial_state, output_final_state, state_v_first, cu_seqlens)


def fused_chunk_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Chunk by chunk in one pass, with the state on chip."""
    return _retention("fused_chunk", q, k, v, scale, initial_state, output_final_state, state_v_first, cu_seqlens)


def fused_recurrent_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    reverse: bool = False,
    out: None = None,
) -> tuple[Tensor, Tensor | None]:
    """Token by token, with the state on chip. A step of decoding is one launch."""
    refuse(reverse=reverse, out=out)
    return _retention("fused_recurrent", q, k, v, scale, initial_state, output_final_state, state_v_first, cu_seqlens)


def parallel_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    output_attentions: bool = False,
    cu_seqlens: None = None,
) -> tuple[Tensor, None]:
    """Quadratic, with a decay mask, tiled like flash attention."""
    refuse(output_attentions=output_attentions, cu_seqlens=cu_seqlens)
    return _retention("parallel", q, k, v, scale, None, False, False, None)[0], None


def naive_retention(q: Tensor, k: Tensor, v: Tensor, *, scale: float | None = None) -> tuple[Tensor, None]:
    """Quadratic, in plain torch and fp32. It holds B × H × T × T scores."""
    q, k, v, scale = checked_tokens(q, k, v, scale, needs_triton=False)
    token = torch.arange(q.shape[1], device=q.device)
    distance = (token[:, None] - token).clamp(min=0)
    mask = scale * (retention_gates(q.shape[2], torch.float32, q.device)[:, None, None] * distance).exp().tril()
    with torch.autocast(q.device.type, enabled=False):
        scores = torch.einsum("bihk,bjhk->bhij", q.float(), k.float()) * mask
        return torch.einsum("bhij,bjhv->bihv", scores, v.float()).to(v.dtype), None


@replayed
def _retention(
    schedule: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None,
    initial: Tensor | None,
    wants_final: bool,
    v_first: bool,
    bounds: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v, scale = checked_tokens(q, k, v, scale)
    return attend(_Retention, schedule, (q, k, v), scale, initial, wants_final, v_first, bounds)


class _Retention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        initial: Tensor | None,
        bounds: Tensor | None,
        scale: float,
        wants_final: bool,
        schedule: str,
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(q, k, v, initial, bounds)
        ctx.scale, ctx.wants_final, ctx.schedule = scale, wants_final, schedule
        return _forward(q, k, v, initial, bounds, scale, wants_final, schedule)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, do: Tensor, dfinal: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, initial, bounds = ctx.saved_tensors
        upstream = do.contiguous(), dfinal.contiguous() if ctx.wants_final else None
        dq, dk, dv, dinitial = _backward(q, k, v, initial, bounds, *upstream, ctx.scale, ctx.schedule)
        return dq, dk, dv, None if initial is None else dinitial, None, None, None, None


@launcher(
    "retention_forward",
    lambda q, k, v, initial, bounds, scale, wants_final, schedule: (
        torch.empty_like(v),
        new_state(q, v, bounds, wants_final),
    ),
)
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    initial: Tensor | None,
    bounds: Tensor | None,
    scale: float,
    wants_final: bool,
    schedule: str,
) -> tuple[Tensor, Tensor]:
    sequences, final = Sequences.of(q, bounds), new_state(q, v, bounds, wants_final)
    if has_no_state(q, v, sequences):
        return torch.zeros_like(v), final
    if schedule == "parallel":
        return parallel.attend(q, k, v, scale, False), final
    wanted_final = final if wants_final else None
    if schedule == "fused_recurrent":
        return recurrent.outputs((q, k, v, None), initial, wanted_final, sequences, scale), final
    return scan_of((q, k, v, None), initial, sequences, scale, schedule == "chunk").outputs(wanted_final), final


@launcher(
    "retention_backward",
    lambda q, k, v, initial, bounds, *_: (
        *map(torch.empty_like, (q, k, v)),
        new_state(q, v, bounds, initial is not None),
    ),
)
def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    initial: Tensor | None,
    bounds: Tensor | None,
    do: Tensor,
    dfinal: Tensor | None,
    scale: float,
    schedule: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    sequences, dinitial = Sequences.of(q, bounds), new_state(q, v, bounds, initial is not None)
    wanted_dinitial = None if initial is None else dinitial
    if has_no_state(q, v, sequences):
        dq, dk, dv = map(torch.zeros_like, (q, k, v))
    elif schedule == "parallel":
        dq = parallel.attend(do, v, k, scale, False)
        dk, dv = parallel.attend(v, do, q, scale, True), parallel.attend(k, q, do, scale, True)
    elif schedule == "fused_recurrent":
        dq = recurrent.outputs((do, v, k, None), transposed(initial), None, sequences, scale)
        dk = recurrent.outputs((v, do, q, None), transposed(dfinal), None, sequences, scale, reverse=True)
        dv = recurrent.outputs((k, q, do, None), dfinal, wanted_dinitial, sequences, scale, reverse=True)
    else:
        of_dq = scan_of((do, v, k, None), transposed(initial), sequences, scale, schedule == "chunk")
        dq, of_dk = of_dq.outputs(), of_dq.flowing_back(q, None)
        of_dv = scan_of((q, k, do, None), None, sequences, scale, schedule == "chunk").flowing_back(do, dfinal)
        dv, dk = of_dv.outputs_with_transposed(of_dk, wanted_dinitial)
    return dq, dk, dv, dinitial
