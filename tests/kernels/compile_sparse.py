"""Compiles the sparse family, and prints what each kernel takes.

With an argument, every case is compiled for that card. With none, each is compiled for an H100 or for an sm_86 card.
"""

import json
import sys

import torch

import offline_compiler
from farm_kernels.sparse import Pattern, attention, masked_matmul, sddmm, softmax, spmm

offline_compiler.pretend_card(90)  # so that CPU tensors are taken
wide = Pattern.from_mask((torch.arange(1024) % 32 == 0).expand(1024, -1))
mask = torch.eye(1024, dtype=torch.bool)
mask[0] = True
uneven = Pattern.from_mask(mask)
a = torch.empty(8, 1024, 256)


def on_hopper():
    values = torch.empty(8, wide.nnz)
    for schedule in ("rows", "entries", "tiles"):
        sddmm(a, a, wide, schedule=schedule)
    for schedule in ("rows", "tiles"):
        spmm(values, wide, a, schedule=schedule)
    softmax(torch.empty(8, uneven.nnz), uneven)


def on_ampere():
    half = a.bfloat16()
    spmm(half.new_empty(8, uneven.nnz), uneven, half, schedule="tiles")
    masked_matmul(half[:, :64], half[:, :64].mT, mask[:64, :64])


def fused():
    """Its kernels spill a little, and may have a multiprocessor to themselves."""
    mask = torch.ones(1000, 1000, dtype=torch.bool).tril().triu(-600)
    mask[5, 900] = True
    for size, dtype in [(128, torch.bfloat16), (256, torch.half), (256, torch.float32)]:
        inputs = [torch.empty(2, 1000, size, dtype=dtype, requires_grad=True) for _ in range(3)]
        o = attention(*inputs, Pattern.from_mask(mask))
        torch.autograd.grad(o, inputs, o.detach())


report = {}
cases = {int(sys.argv[1]): [on_hopper, on_ampere, fused]} if sys.argv[1:] else {90: [on_hopper], 86: [on_ampere]}
for capability, launches in cases.items():
    launched = offline_compiler.pretend_card(capability)
    for launch in launches:
        launch()
    report[capability] = [vars(kernel) for kernel in launched]
print(json.dumps(report))
