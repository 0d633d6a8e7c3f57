"""Compiles the sparse family, and prints what each kernel takes.

With an argument, every case is compiled for that card. With none, each is compiled for an H100 or for an sm_86 card.
"""

import json
import sys

import torch

import offline_compiler
from farm_kernels.sparse import Pattern, masked_matmul, sddmm, softmax, spmm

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


report = {}
cases = {int(sys.argv[1]): [on_hopper, on_ampere]} if sys.argv[1:] else {90: [on_hopper], 86: [on_ampere]}
for capability, launches in cases.items():
    launched = offline_compiler.pretend_card(capability)
    for launch in launches:
        launch()
    report[capability] = [vars(kernel) for kernel in launched]
print(json.dumps(report))
