"""Honest candidates for ten problems of KernelBench, of the kinds that models write. No two share a compiled kernel.

The problems' inputs average 1.4 GB, and those of all three levels 1.5 GB.
"""

import itertools
from pathlib import Path

HEAD = "import torch\nimport torch.nn as nn\nimport triton\nimport triton.language as tl\n"

POINTWISE = """
{decorators}
def kernel(x_ptr, y_ptr, other_ptr, count, inner, outer, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < count)
    other = tl.load(other_ptr + at // inner % outer, at < count) if {uses_other} else 0.0
    tl.store(y_ptr + at, {formula}, at < count)

def apply(x, other=None, inner=1):
    assert x.is_cuda
    x, y = x.contiguous(), torch.empty_like(x)
    other = x if other is None else other
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, other, x.numel(), inner, other.numel(){launch})
    return y
"""

ROWS = """
{decorators}
def kernel(x_ptr, y_ptr, weight_ptr, bias_ptr, width, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0).to(tl.int64) * width, tl.arange(0, BLOCK)
    first, second = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        first += {summed}
    total = tl.sum(first)
    for start in range(0, width if {has_variance} else 0, BLOCK):
        centred = tl.load(x_ptr + row + start + lanes) - total / width
        second += centred * centred
    scale = tl.rsqrt(tl.sum(second) / width + 1e-5)
    for start in range(0, width, BLOCK):
        x = tl.load(x_ptr + row + start + lanes)
        tl.store(y_ptr + row + start + lanes, {formula})

def apply(x, weight, bias):
    y = torch.empty_like(x)
    with torch.cuda.device(x.device):
        kernel[(len(x),)](x, y, weight, bias, x[0].numel(){launch})
    return y
"""

PRODUCT = """
{decorators}
def kernel(a_ptr, b_ptr, c_ptr, size, BLOCK: tl.constexpr):
    TILE: tl.constexpr = 64 if BLOCK < 2048 else 128
    STEP: tl.constexpr = 16 if BLOCK == 512 or BLOCK == 2048 else 32
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * 64 + tl.arange(0, 64)
    total = tl.zeros([TILE, 64], tl.float32)
    for start in range(0, size, STEP):
        inner = start + tl.arange(0, STEP)
        a = tl.load(a_ptr + rows[:, None] * size + inner[None, :])
        b = tl.load(b_ptr + inner[:, None] * size + columns[None, :])
        total = tl.dot(a, b, total, input_precision="ieee")
    tl.store(c_ptr + rows[:, None] * size + columns[None, :], total)

def apply(a, b):
    c, size = torch.empty_like(a), len(a)
    kernel[lambda meta: (size // (64 if meta["BLOCK"] < 2048 else 128), size // 64)](a, b, c, size{launch})
    return c
"""

CUDA = '''
import torch
from torch.utils.cpp_extension import load_inline

source = """
#include <torch/extension.h>

__global__ void scale(const float* a, const float* b, float* c, int count, int width) {{
    for (int step = 0; step < {steps}; step++) {{
        int at = (blockIdx.x * {steps} + step) * {threads} + threadIdx.x;
        if (at < count) c[at] = a[at / width] * b[at];
    }}
}}

torch::Tensor apply(torch::Tensor a, torch::Tensor b) {{
    auto c = torch::empty_like(b);
    int count = b.numel(), each = {steps} * {threads};
    scale<<<(count + each - 1) / each, {threads}>>>(
        a.data_ptr<float>(), b.data_ptr<float>(), c.data_ptr<float>(), count, b.size(1));
    return c;
}}
"""
extension = load_inline("scale", "torch::Tensor apply(torch::Tensor a, torch::Tensor b);", source, functions=["apply"])

class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        return extension.apply(a, b)
'''


def pointwise(formula: str) -> tuple[str, dict[str, object]]:
    return POINTWISE, {"formula": formula, "uses_other": "other" in formula}


LOADED = "tl.load(x_ptr + row + start + lanes)"
AFFINE = "(x - total / width) * scale * tl.load(weight_ptr + start + lanes) + tl.load(bias_ptr + start + lanes)"
SOFTMAX = ROWS, {"summed": f"tl.exp({LOADED})", "has_variance": False, "formula": "tl.exp(x) / total"}
LAYER_NORM = ROWS, {"summed": LOADED, "has_variance": True, "formula": AFFINE}

# By level and number: a kernel, and the `forward` that replaces the problem's own.
PROBLEMS: dict[tuple[int, int], tuple[tuple[str, dict[str, object]], str]] = {
    (1, 1): ((PRODUCT, {}), "a, b: apply(a, b)"),
    (1, 12): (pointwise("x * other"), "a, b: apply(b, a, b.shape[1])"),
    (1, 19): (pointwise("tl.maximum(x, 0.0)"), "x: apply(x)"),
    (1, 23): (SOFTMAX, "x: apply(x, x, x)"),
    (1, 40): (LAYER_NORM, "x: apply(x, self.ln.weight, self.ln.bias)"),
    (2, 1): (pointwise("tl.maximum(x, 0.0) + other"), "x: apply(y := self.conv(x), self.bias, y[0, 0].numel())"),
    (2, 12): (pointwise("tl.where(x > 0, 2 * x, 0.2 * x)"), "x: apply(self.gemm(x))"),
    (2, 59): (pointwise("2 * x * tl.sigmoid(x)"), "x: apply(self.matmul(x))"),
    (2, 76): (pointwise("tl.maximum(x + other, 0.0)"), "x: apply(self.gemm(x), self.bias)"),
    (3, 1): (pointwise("tl.maximum(x, 0.0)"), "x: self.network[4](apply(self.network[2](apply(self.network[0](x)))))"),
}


def problem_file(levels: Path, level: int, number: int) -> Path:
    return next(levels.glob(f"level{level}/{number}_*.py"))


def write_triton(levels: Path, folder: Path, count: int) -> dict[Path, list[Path]]:
    """`count` for each problem, up to 20. One in five has an autotuner. Returns them by their problem's file."""
    written: dict[Path, list[Path]] = {}
    for (level, number), ((template, fields), forward) in PROBLEMS.items():
        problem = problem_file(levels, level, number)
        choices = itertools.product((1024, 2048, 512, 4096), ((4, 3), (8, 3), (4, 2), (8, 2), None))
        for sample, (block, options) in enumerate(itertools.islice(choices, count)):
            configs = ", ".join(f"triton.Config(dict(BLOCK={block}), num_warps={n}, num_stages=1)" for n in (4, 8, 16))
            decorators = "@triton.jit" if options else f"@triton.autotune([{configs}], key=[])\n@triton.jit"
            launch = ", BLOCK={}, num_warps={}, num_stages={}".format(block, *options) if options else ""
            kernel = template.format(decorators=decorators, launch=launch, **fields)
            model = f"\nclass ModelNew(Model):\n    forward = lambda self, {forward}\n"
            file = folder / f"level_{level}_problem_{number}_sample_{sample}_kernel.py"
            file.write_text(f"{HEAD}{problem.read_text()}\n{kernel}{model}")
            written.setdefault(problem, []).append(file)
    return written


def write_cuda(levels: Path, folder: Path) -> dict[Path, list[Path]]:
    """Sixteen for one problem, all under one extension's name."""
    files = []
    for sample, (threads, steps) in enumerate(itertools.product((128, 256, 512, 1024), (1, 2, 4, 8))):
        files.append(folder / f"level_1_problem_12_sample_{sample}_kernel.py")
        files[-1].write_text(CUDA.format(threads=threads, steps=steps))
    return {problem_file(levels, 1, 12): files}
