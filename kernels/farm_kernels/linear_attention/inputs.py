"""Checks the arguments that all schedules share, and brings them into the form that the kernels take."""

import torch

from farm_kernels.arguments import autocast_dtype, constant_number, require_tensor
from farm_kernels.linear_attention.sequences import Sequences

_NOT_COMPUTED = {
    "gv": "gates on the values",
    "reverse": "scan from the last token to the first",
    "out": "way to write into a given tensor",
    "return_intermediate_states": "states to return but the final one",
    "output_attentions": "matrix of scores to return",
    "cu_seqlens": "quadratic form for sequences of several lengths; use chunk_retention",
}


def checked_tokens(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float | None, needs_triton: bool = True
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, float]:
    """Under autocast, q, k and v take its dtype, as the operands of torch's products do."""
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        require_tensor(name, tensor, device=getattr(q, "device", None), needs_triton=needs_triton)
        if tensor.ndim != 4:
            raise ValueError(f"{name} has shape {list(tensor.shape)}; it must be [batch, tokens, heads, size]")
    if (dtype := autocast_dtype(q)) is not None:
        q, k, v = [one.to(dtype) for one in (q, k, v)]
    for name, tensor, shape in (("k", k, q.shape), ("v", v, (*q.shape[:3], v.shape[3]))):
        require_tensor(name, tensor, shape=shape, dtypes=[q.dtype], needs_triton=False)
    scale = max(1, q.shape[3]) ** -0.5 if scale is None else constant_number("scale", scale)
    return q.contiguous(), k.contiguous(), v.contiguous(), scale


def checked_states(
    q: torch.Tensor, v: torch.Tensor, initial_state: torch.Tensor | None, cu_seqlens: torch.Tensor | None, v_first: bool
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    if cu_seqlens is not None:
        require_tensor("cu_seqlens", cu_seqlens, dtypes=[torch.int32, torch.int64], device=q.device)
        if cu_seqlens.ndim != 1 or cu_seqlens.shape[0] < 2:
            raise ValueError(f"cu_seqlens has shape {list(cu_seqlens.shape)}; it must be [sequences + 1], at least [2]")
        if q.shape[0] != 1:
            raise ValueError(f"cu_seqlens needs a batch of 1, and q has {q.shape[0]}")
        cu_seqlens = cu_seqlens.contiguous()
    if initial_state is not None:
        require_tensor("initial_state", initial_state, shape=state_shape(q, v, cu_seqlens, v_first), device=q.device)
        initial_state = initial_state.float().contiguous()
    return initial_state, cu_seqlens


def refuse(**arguments: object) -> None:
    """FLA's arguments that ask for something that no kernel here computes, unless they are None or False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{name} is not supported: farm_kernels has no {_NOT_COMPUTED[name]}")


def state_shape(q: torch.Tensor, v: torch.Tensor, cu_seqlens: torch.Tensor | None, v_first: bool) -> tuple[int, ...]:
    count = q.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
    return (count, q.shape[2], v.shape[3], q.shape[3]) if v_first else (count, q.shape[2], q.shape[3], v.shape[3])


def new_state(
    q: torch.Tensor, v: torch.Tensor, cu_seqlens: torch.Tensor | None, is_wanted: bool, v_first: bool = False
) -> torch.Tensor:
    """Empty if it is not wanted, since an operator cannot return None."""
    return q.new_empty(state_shape(q, v, cu_seqlens, v_first) if is_wanted else (0,), dtype=torch.float32)


def transposed(state: torch.Tensor | None) -> torch.Tensor | None:
    return None if state is None else state.mT.contiguous()


def has_no_state(q: torch.Tensor, v: torch.Tensor, sequences: Sequences) -> bool:
    return 0 in (sequences.count, *q.shape[2:], v.shape[3])
