"""Compiles each path of einsum for cards that are not there, and prints what each kernel takes and holds.

With an argument, every case is compiled for that card.
"""

import json
import re
import sys

import torch
import triton

import farm
import offline_compiler
from farm_kernels.einsum import benchmark, einsum


def filters_gradient():
    x, dy = torch.empty(8, 256, 1032, dtype=torch.half), torch.empty(8, 256, 1024, dtype=torch.half)
    return farm.Inputs("nc(h+r),nkh->crk", x, dy, (256, 2, 256))


CASES = {
    90: {
        "large": lambda: benchmark.einsum_product(4096, 4096, 4096),
        "split": lambda: benchmark.einsum_attention(16, 512, 8, 64, 64, "nhte,nths->hes"),
        "boxed": lambda: benchmark.einsum_convolution(8, 256, [19, 22, 22], 640),
        "gathered": lambda: benchmark.einsum_convolution(8, 640, [7, 36, 36], 384, dtype=torch.bfloat16),
        "shifted": lambda: benchmark.einsum_shift_convolution(8, 256, 32, 32, 512),
        "held": lambda: benchmark.einsum_shift_convolution(8, 128, 64, 64, 256),
        "held flat": lambda: benchmark.einsum_shift_convolution(32, 64, 56, 56, 128),
        "gradient": filters_gradient,
    },
    86: {
        "gathered": lambda: benchmark.einsum_convolution(8, 128, [64, 64], 256),
        "fp32": lambda: benchmark.einsum_product(1024, 1024, 1024, "mk,mn->kn", torch.float32),
    },
}
if sys.argv[1:]:
    CASES = {int(sys.argv[1]): {f"{case}-{own}": make for own in CASES for case, make in CASES[own].items()}}


def describe(kernel):
    ptx, ir = kernel.asm["ptx"], kernel.asm["ttgir"]
    return {
        "warpgroup_products": "wgmma.mma_async" in ptx,
        "overlaps_products": "pendings = 1" in ir,
        "leaves_products_running": bool(re.search("pendings = [1-9]", ir)),
        "engine_loads": "cp.async.bulk.tensor" in ptx and "complete_tx" in ptx,
        "vector_copies": "cp.async.cg" in ptx,
        "waiting_loads": " tt.load " in ir,
        "narrow_accesses": re.findall(r"(?:ld|st)\.(?:global|shared)[\w:]*\.b16", ptx),
        "divisions": re.findall(r"\b(?:div|rem)\.[su]\d+", ptx),
    }


def compiled(capability):
    launched, described = offline_compiler.pretend_card(capability), []
    compile_only = triton.JITFunction.__getitem__

    def compile_and_describe(function, grid):
        def launch(*args, **kwargs):
            compile_only(function, grid)(*args, **kwargs)
            described.append(vars(launched[-1]))
            if launched[-1].registers:
                described[-1] = described[-1] | describe(function.run(*args, grid=grid, warmup=True, **kwargs))

        return launch

    triton.JITFunction.__getitem__ = compile_and_describe
    for case, make in CASES[capability].items():
        described.clear()
        einsum(*make().args)
        yield from ((f"{capability} {case} {kernel['name'].removeprefix('einsum_')}", kernel) for kernel in described)


torch.randn = torch.empty  # nothing runs, so the inputs need no values
print(json.dumps({name: kernel for capability in CASES for name, kernel in compiled(capability)}))
