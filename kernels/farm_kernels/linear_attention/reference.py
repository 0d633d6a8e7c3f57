"""The benchmarks' reference, in plain torch and at least fp32. It is right for every g ≤ 0.

A loop over tokens would take seconds at the largest size. This forms the decay of every pair of tokens in a small
chunk, and recomputes a piece at a time in the backward pass so that its memory stays bounded.
"""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_CHUNK = 16
_PIECE_ELEMENTS = 2**23  # of q; a piece's pairs take _CHUNK times that


def retention_gates(heads: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.log1p(-torch.exp2(-5 - torch.arange(heads, dtype=dtype, device=device)))


def reference_gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    batch, length, heads, key_size = q.shape
    state = q.new_zeros((batch, heads, key_size, v.shape[3]), dtype=torch.promote_types(q.dtype, torch.float32))
    piece = _CHUNK * max(1, _PIECE_ELEMENTS // (_CHUNK * batch * heads * key_size))
    outputs = []
    for tokens in zip(*(one.split(piece, dim=1) for one in (q, k, v, g)), strict=True):
        o, state = checkpoint(_piece, *tokens, state, use_reentrant=False, preserve_rng_state=False)
        outputs.append(o)
    return torch.cat(outputs, dim=1)[:, :length]


def reference_retention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    gates = retention_gates(q.shape[2], torch.promote_types(q.dtype, torch.float32), q.device)
    return reference_gla(q, k, v, gates[:, None].expand(1, q.shape[1], -1, 1))


def _piece(q: Tensor, k: Tensor, v: Tensor, g: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    def in_chunks(tokens: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(tokens.to(state.dtype), (0, 0, 0, 0, 0, -tokens.shape[1] % _CHUNK))
        return padded.unflatten(1, (-1, _CHUNK)).permute(1, 0, 3, 2, 4).contiguous()  # chunk, batch, head, token, size

    dtype = v.dtype
    q, k, v, g = map(in_chunks, (q, k, v, g))
    is_later = torch.ones(_CHUNK, _CHUNK, dtype=torch.bool, device=q.device).tril(-1)[..., None]
    decay = torch.where(is_later, g[..., :, None, :], 0).cumsum(-3).exp()  # at [i, j]: over the tokens (j, i]
    scores = (q[..., :, None, :] * decay * k[..., None, :, :]).sum(-1).tril()
    from_start = g.cumsum(-2).exp()
    additions = (k * decay[..., -1, :, :]).mT @ v
    entering = []
    for whole_decay, addition in zip(from_start[..., -1, :, None], additions, strict=True):
        entering.append(state)
        state = torch.addcmul(addition, whole_decay, state)
    o = (scores @ v + (q * from_start) @ torch.stack(entering)) * q.shape[-1] ** -0.5
    return o.permute(1, 0, 3, 2, 4).flatten(1, 2).to(dtype), state
