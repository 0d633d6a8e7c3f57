"""Where sequences lie among the tokens, and how they are cut into spans that programs take.

Each span has a slot. With `cu_seqlens`, a sequence's first slot is `begin // span + its number`. That leaves
some slots empty, but the host never has to read the lengths.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from farm_kernels.launching import cdiv

UNSPECIALISED = ["sequences", "length", "span"]  # so that no length compiles a kernel again


@dataclass(frozen=True)
class Sequences:
    bounds: torch.Tensor | None  # cu_seqlens
    count: int
    length: int  # of each; or with bounds, of all together

    @classmethod
    def of(cls, tokens: torch.Tensor, bounds: torch.Tensor | None) -> "Sequences":
        return cls(bounds, tokens.shape[0] if bounds is None else bounds.shape[0] - 1, tokens.shape[1])

    @property
    def arguments(self) -> tuple[torch.Tensor | None, int, int]:
        return self.bounds, self.count, self.length

    def slots(self, span: int) -> int:
        if self.bounds is None:
            return self.count * max(1, cdiv(self.length, span))
        return self.length // span + self.count

    def new_output(self, like: torch.Tensor, parts: int = 1) -> torch.Tensor:
        """Several parts are to be summed, and could overflow fp16. Tokens that `cu_seqlens` leaves out get zeros."""
        make = like.new_empty if self.bounds is None else like.new_zeros
        dtype = torch.float32 if like.dtype == torch.float16 else like.dtype
        return make(like.shape) if parts == 1 else make((parts, *like.shape), dtype=dtype)


def sum_of_parts(output: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if output.ndim == like.ndim:
        return output
    # torch's reduction moves memory at a third of the card's rate.
    return (output[0] + output[1] if len(output) == 2 else output.sum(0)).to(like.dtype)


@triton.jit
def extent(bounds_ptr: tl.tensor, length: tl.tensor, sequence: tl.tensor) -> tuple[tl.tensor, ...]:
    """A sequence's first token and its number of tokens. Bad bounds are kept inside the tensor."""
    if bounds_ptr is None:
        begin, tokens = sequence.to(tl.int64) * length, length
    else:
        begin = tl.minimum(tl.maximum(tl.load(bounds_ptr + sequence).to(tl.int64), 0), length)
        tokens = tl.maximum(tl.minimum(tl.load(bounds_ptr + sequence + 1), length) - begin, 0).to(tl.int32)
    return begin, tokens


@triton.jit
def first_slot(
    bounds_ptr: tl.tensor, length: tl.tensor, sequence: tl.tensor, begin: tl.tensor, span: tl.tensor
) -> tl.tensor:
    if bounds_ptr is None:
        slot = sequence.to(tl.int64) * tl.maximum(tl.cdiv(length, span), 1)
    else:
        slot = begin // span + sequence
    return slot


@triton.jit
def locate(
    bounds_ptr: tl.tensor, sequences: tl.tensor, length: tl.tensor, span: tl.tensor, slot: tl.tensor
) -> tuple[tl.tensor, ...]:
    """A slot's sequence, that sequence's first token, and the slot's offset in it and number of tokens."""
    if bounds_ptr is None:
        sequence = slot // tl.maximum(tl.cdiv(length, span), 1)
    else:
        sequence = slot * 0
        beyond = sequences
        while beyond - sequence > 1:
            middle = (sequence + beyond) // 2
            is_reached = tl.load(bounds_ptr + middle) // span + middle <= slot
            sequence = tl.where(is_reached, middle, sequence)
            beyond = tl.where(is_reached, beyond, middle)
    begin, tokens = extent(bounds_ptr, length, sequence)
    offset = (slot - first_slot(bounds_ptr, length, sequence, begin, span)) * span
    tokens = tl.where(offset < 0, 0, tl.minimum(tl.maximum(tokens - offset, 0), span))
    return sequence, begin, offset, tokens.to(tl.int32)


@triton.jit
def share_of_program(
    bounds_ptr: tl.tensor,
    sequences: tl.tensor,
    length: tl.tensor,
    span: tl.tensor,
    batch: tl.tensor,
    H: tl.constexpr,
    K: tl.constexpr,
    V: tl.constexpr,
    CHUNK: tl.constexpr,
    KEYS: tl.constexpr,
    VALUES: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Of a scan whose programs each hold KEYS × VALUES of a state: its span as in spans.py, and its state's number."""
    # Programs that read the same keys are neighbours, so that the second finds them in the L2 cache.
    program = tl.program_id(0)
    value_block, program = program % tl.cdiv(V, VALUES), program // tl.cdiv(V, VALUES)
    key_block, program = program % tl.cdiv(K, KEYS), program // tl.cdiv(K, KEYS)
    sequence, begin, offset, tokens = locate(bounds_ptr, sequences, length, span, program // H)
    first_chunk = first_slot(bounds_ptr, length, sequence, begin, CHUNK) + offset // CHUNK
    part = key_block * batch  # each block of keys writes an output of its own
    output = (part + sequence, part.to(tl.int64) * length + begin)
    whole = (sequence, begin, offset, tokens, program % H, H)
    return (whole, output, first_chunk, key_block * KEYS, value_block * VALUES), program
