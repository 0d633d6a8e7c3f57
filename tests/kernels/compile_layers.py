"""Compiles LayerNorm, linear attention and SwiGLU for the card that its argument names, and prints what each takes."""

import json
import sys

import torch

import offline_compiler
from farm_kernels import layernorm, linear_attention, swiglu

capability = int(sys.argv[1])
launched = offline_compiler.pretend_card(capability, locates_spills_in=("swiglu", "wide_scan"))
swiglu.configs._LEAST_FILL = 0  # so that small shapes take the fused backward kernel


def both_passes(function, *shapes_and_dtypes, **options):
    inputs = [torch.empty(shape, dtype=dtype, requires_grad=True) for shape, dtype in shapes_and_dtypes]
    output = function(*inputs, **options)
    output = output[0] if isinstance(output, tuple) else output
    torch.autograd.grad(output, inputs, torch.empty_like(output))


for width, dtype in [(384, torch.half), (8192, torch.float32), (12288, torch.bfloat16), (100_000, torch.half)]:
    both_passes(layernorm.layer_norm, ((300, width), dtype), (width, dtype), (width, dtype))
shape = (1, 64, 8, 256)
# An older card is checked for room, of which bf16 gates take the least.
dtypes = [(torch.bfloat16, torch.float32), (torch.float32,) * 2] + [(torch.bfloat16,) * 2] * (capability in (90, 100))
for dtype, gate_dtype in dtypes:
    both_passes(linear_attention.chunk_gla, *[(shape, dtype)] * 3, (shape, gate_dtype))
    both_passes(linear_attention.chunk_retention, *[(shape, dtype)] * 3)
    both_passes(linear_attention.parallel_retention, *[(shape, dtype)] * 3)
if capability == 90:  # where the heads above take the wide scan, if they are bf16
    both_passes(linear_attention.chunk_gla, *[((1, 64, 8, 128), torch.bfloat16)] * 4)
    both_passes(linear_attention.chunk_retention, *[((1, 64, 8, 128), torch.bfloat16)] * 3)
bounds = torch.tensor([0, 64])
for function in (linear_attention.chunk_gla, linear_attention.fused_recurrent_gla):
    both_passes(function, *[((1, 1024, 1, 128), torch.bfloat16)] * 4, cu_seqlens=bounds)
both_passes(linear_attention.fused_recurrent_retention, *[((1, 64, 8, 128), torch.bfloat16)] * 3)
token, state = torch.empty(1, 1, 8, 128, dtype=torch.bfloat16), torch.empty(1, 8, 128, 128)
cache = {"initial_state": state, "output_final_state": True}
linear_attention.fused_recurrent_gla(*[token] * 4, **cache, state_v_first=True, cu_seqlens=bounds)
linear_attention.fused_recurrent_retention(*[token] * 3, **cache)
if capability == 100:  # its compiler has failed on some sizes and paths, and not on others
    both_passes(linear_attention.chunk_gla, *[((1, 64, 8, size), torch.bfloat16) for size in (32, 32, 64, 32)])
    for options in ({}, {"cu_seqlens": bounds}):
        both_passes(linear_attention.chunk_retention, *[((1, 1024, 1, 128), torch.bfloat16)] * 3, **options)
for rows, i, h, dtype in [(17_000, 512, 64, torch.bfloat16), (64, 123, 431, torch.half), (64, 64, 96, torch.float32)]:
    with torch.autocast("cpu", dtype, enabled=dtype == torch.half):
        given = torch.float32 if dtype == torch.half else dtype
        shapes = [(rows, i), (2, h, i), (2, h), (i, h), (i,)]
        both_passes(swiglu.swiglu_packed, *[(shape, given) for shape in shapes])
swiglu.swiglu_packed(
    *[torch.empty(shape, dtype=torch.half) for shape in [(64, 512), (2, 9000, 512), (2, 9000), (8, 9000), 8]]
)
swiglu.swiglu_packed(
    *[torch.empty(shape, dtype=torch.half) for shape in [(1, 2560), (2, 72, 2560), (2, 72), (8, 72), 8]]
)
print(json.dumps([vars(kernel) for kernel in launched]))
