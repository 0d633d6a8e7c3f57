from collections.abc import Callable
from typing import Any

import torch

import farm
from farm_kernels import linear_attention as ours
from farm_kernels.labels import labelled
from farm_kernels.linear_attention import helion_peer
from farm_kernels.linear_attention.reference import reference_gla, reference_retention
from farm_kernels.peers import peer

LONGEST_NAIVE = 2048


@farm.benchmark
@labelled
def gla(
    t: int,
    b: int = 16,
    h: int = 8,
    k: int = 128,
    v: int = 128,
    dtype: torch.dtype = torch.bfloat16,
    gate: float | None = None,
) -> farm.Inputs:
    """Gated linear attention. The gates are max(logsigmoid(randn), −5), or all equal to `gate`."""
    tokens = [torch.randn(b, t, h, size, dtype=dtype) for size in (k, k, v)]
    gates = torch.nn.functional.logsigmoid(torch.randn(b, t, h, k)).clamp(min=-5).to(dtype)
    return _inputs(*tokens, gates if gate is None else gates.fill_(gate))


@farm.benchmark
@labelled
def retention(
    t: int, b: int = 16, h: int = 8, k: int = 128, v: int = 128, dtype: torch.dtype = torch.bfloat16
) -> farm.Inputs:
    """Retention: linear attention with a constant decay for each head."""
    return _inputs(*(torch.randn(b, t, h, size, dtype=dtype) for size in (k, k, v)))


def _inputs(*tensors: torch.Tensor) -> farm.Inputs:
    read, output = sum(tensor.nbytes for tensor in tensors), tensors[2].nbytes
    moved = {"fwd": read + output, "bwd": 2 * read + output}
    return farm.Inputs(*(tensor.requires_grad_() for tensor in tensors), bytes=moved)


def _output_of(function: Callable[..., Any]) -> Callable[..., torch.Tensor]:
    return lambda *tensors: function(*tensors)[0]


def _fla(module: str, name: str) -> Callable[..., torch.Tensor]:
    return lambda *tensors: peer("fla-core", f"fla.ops.{module}", name)(*tensors)[0]


gla.provider("chunk")(_output_of(ours.chunk_gla))
gla.provider("fused_chunk")(_output_of(ours.fused_chunk_gla))
gla.provider("fused_recurrent")(_output_of(ours.fused_recurrent_gla))
gla.provider("fla_chunk")(_fla("gla", "chunk_gla"))
gla.provider("fla_fused_recurrent")(_fla("gla", "fused_recurrent_gla"))
gla.provider(
    "helion", prepare=helion_peer.heads_first, finish=helion_peer.tokens_first, tolerance=helion_peer.TOLERANCE
)(helion_peer.gla)
gla.reference("torch")(reference_gla)

retention.provider("chunk")(_output_of(ours.chunk_retention))
retention.provider("parallel")(_output_of(ours.parallel_retention))
retention.provider("fla_chunk")(_fla("retention", "chunk_retention"))
retention.provider("fla_parallel")(_fla("retention", "parallel_retention"))
retention.provider("helion", prepare=helion_peer.heads_first_with_decay, finish=helion_peer.tokens_first)(
    helion_peer.retention
)
retention.reference("torch")(reference_retention)


@retention.provider("naive")
def naive(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    if q.shape[1] > LONGEST_NAIVE:
        raise farm.Skip(f"its scores take too much memory past {LONGEST_NAIVE} tokens")
    return ours.naive_retention(q, k, v)[0]
