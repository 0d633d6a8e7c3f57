"""Inputs of GLA and retention, and their check against the recurrence."""

import itertools
import math

import torch

from farm_kernels import linear_attention as ours
from kernel_checks import DEVICE, error, precise, randn

ALLOWED = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
GATED = ["chunk_gla", "fused_chunk_gla", "fused_recurrent_gla"]
STATEFUL = [*GATED, "chunk_retention"]
EVERY = [*STATEFUL, "parallel_retention", "naive_retention"]
# On a card, hard inputs go through the kernels that bf16 takes; the interpreter can check only the others.
MAIN = torch.bfloat16 if DEVICE == "cuda" else torch.float32
SIZE = 128 if DEVICE == "cuda" else 16


def inputs(name, b=1, t=40, h=2, k=SIZE, v=SIZE, dtype=MAIN, states=0):
    made = {part: randn(b, t, h, size, dtype=dtype) for part, size in (("q", k), ("k", k), ("v", v))}
    if name in GATED:
        made["g"] = torch.nn.functional.logsigmoid(randn(b, t, h, k)).to(dtype)
    if states:
        made["initial_state"] = randn(int(states), h, k, v)
    return made


def recurrence(q, k, v, g=None, *, scale=None, initial_state=None, output_final_state=False, cu_seqlens=None):
    """The definition, token by token."""
    if cu_seqlens is not None:
        parts = [
            recurrence(
                *(None if one is None else one[:, begin:end] for one in (q, k, v, g)),
                scale=scale,
                initial_state=None if initial_state is None else initial_state[number : number + 1],
                output_final_state=True,
            )
            for number, (begin, end) in enumerate(itertools.pairwise(cu_seqlens.tolist()))
        ]
        return torch.cat([o for o, _ in parts], 1), torch.cat([s for _, s in parts]) if output_final_state else None
    if g is None:
        gates = [math.log1p(-(2.0 ** (-5 - head))) for head in range(q.shape[2])]
        g = q.new_tensor(gates)[:, None].expand(q.shape)
    state = q.new_zeros(q.shape[0], *q.shape[2:], v.shape[3]) if initial_state is None else initial_state
    outputs = [v[:, :0]]
    for q_t, k_t, v_t, g_t in zip(*(one.unbind(1) for one in (q, k, v, g)), strict=True):
        state = g_t.exp()[..., None] * state + k_t[..., None] * v_t[..., None, :]
        outputs.append((q_t[..., None] * state).sum(-2)[:, None])
    return torch.cat(outputs, 1) * (
        q.shape[3] ** -0.5 if scale is None else scale
    ), state if output_final_state else None


def results(function, tensors, upstream, **options):
    tensors = {name: one.detach().requires_grad_() for name, one in tensors.items()}
    outputs = dict(zip(("o", "final"), function(**tensors, **options), strict=True))
    outputs = {name: one for name, one in outputs.items() if one is not None}
    seeds = [
        upstream.setdefault(name, randn(*one.shape, dtype=one.dtype)).to(one.dtype) for name, one in outputs.items()
    ]
    gradients = torch.autograd.grad(list(outputs.values()), list(tensors.values()), seeds, materialize_grads=True)
    return outputs | {f"d{name}": gradient for name, gradient in zip(tensors, gradients, strict=True)}


def assert_right(name, tensors, upstream=None, function=None, **options):
    upstream = upstream or {}
    if "initial_state" in tensors:
        options["output_final_state"] = True
    before = [one.clone() for one in tensors.values()]
    actual = results(function or getattr(ours, name), tensors, upstream, **options)
    truth = results(recurrence, {part: precise(one) for part, one in tensors.items()}, upstream, **options)
    assert actual.keys() == truth.keys()
    assert actual["o"].dtype == tensors["v"].dtype
    # Where the truth is exactly zero, as dg is for a single token, the bound is absolute.
    errors = {part: error(actual[part], one, 1e-30 if one.any() else 1e-2) for part, one in truth.items()}
    assert all(value < ALLOWED[tensors["v"].dtype] for value in errors.values()), errors
    assert all(map(torch.equal, before, tensors.values()))
    return errors
