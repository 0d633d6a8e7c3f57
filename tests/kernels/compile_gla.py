"""Compiles both passes of chunk_gla in bf16 for the card that its argument names, and prints what each takes."""

import json
import sys

import torch

import offline_compiler
from farm_kernels.linear_attention import chunk_gla

launched = offline_compiler.pretend_card(int(sys.argv[1]))
inputs = [torch.empty(1, 64, 8, 128, dtype=torch.bfloat16, requires_grad=True) for _ in range(4)]
o, _ = chunk_gla(*inputs)
torch.autograd.grad(o, inputs, torch.empty_like(o))
print(json.dumps([vars(kernel) for kernel in launched]))
