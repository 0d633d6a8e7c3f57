"""LayerNorm under other configs than its rules choose. layernorm.toml lists them."""

import torch
from copying import copy_of
from overriding import Override

import farm
from farm_kernels.launching import cdiv
from farm_kernels.layernorm import backward, benchmark, forward

layernorm = copy_of(benchmark.layernorm, ["fla"])
FORWARD, BACKWARD = Override(forward, "config_for"), Override(backward, "config_for")
_VECTOR, _MOST_VECTORS = 8, 8


def _tile(width: int, threads: int, least_warps: int) -> dict[str, int]:
    """With `threads` to a row."""
    if not threads * _VECTOR // 2 < width <= threads * _VECTOR * _MOST_VECTORS:
        raise farm.Skip("a thread would have too little of a row, or too much")
    rows = max(1, 32 * least_warps // threads)
    return {"rows": rows, "chunk": threads * _VECTOR, "warps": rows * threads // 32}


@layernorm.provider("forward")
def tuned_forward(*operands: torch.Tensor, threads: int = 0, warps: int = 2, preloads: bool = False) -> torch.Tensor:
    FORWARD.set(_tile(operands[0].shape[-1], threads, warps) | {"preloads": preloads} if threads else {})
    return benchmark.ours(*operands)


@layernorm.provider("backward")
def tuned_backward(
    *operands: torch.Tensor, threads: int = 0, warps: int = 4, depth: int = 1, resident_warps: int = 8
) -> torch.Tensor:
    """A thread has `depth` rows."""
    width = operands[0].shape[-1]
    if fields := _tile(width, threads, warps) if threads else {}:
        fields["rows"] *= depth
        fields |= {"chunks": cdiv(width, fields["chunk"]), "resident": cdiv(resident_warps, fields["warps"])}
    FORWARD.set({})
    BACKWARD.set(fields)
    return benchmark.ours(*operands)
