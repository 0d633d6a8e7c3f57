"""Providers that are right, and providers that are wrong or misbehave in one way each."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl

import farm


@farm.benchmark
def product(n: int = 300, dtype: torch.dtype = torch.float32) -> farm.Inputs:
    x, y = (torch.randn(n, dtype=dtype, requires_grad=True) for _ in range(2))
    return farm.Inputs(x, {"y": y}, bytes={"fwd": 3000, "bwd": 5000}, flops=2e6)


@product.reference("torch")
def eager(x, more):
    return x * more["y"], None


def answering(name, function, **options):
    product.provider(name, **options)(lambda x, more: function(x, more["y"]))


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, flaw):
        ctx.flaw, ctx.x, ctx.y = flaw, x.detach().clone(), y.detach().clone()
        return x * y

    @staticmethod
    def backward(ctx, dz):
        if ctx.flaw == "overwrites":
            dy = ctx.x.mul_(dz)
            return dz.mul_(ctx.y).clone(), dy, None
        dy = {"half": dz * ctx.x / 2, "none": None, "ones": ctx.x}[ctx.flaw]
        return dz * ctx.y, dy, None


def one_element_off(x, y):
    z = x * y
    return z + (torch.arange(len(z)) == 7) * 1e-4 * z.abs().max(), None


def overwrites_input(x, y):
    z = x.clone() * y
    x.data.zero_()
    return z, None


def unwritten(x, y):
    (x * y).sum()  # leaves the right answer in the block that is freed
    return torch.empty_like(x), None


calls = []


def right_only_once(x, y):
    calls.append(None)
    return x * y * (len(calls) == 1), None


def sets_flags(x, y):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    torch.set_default_dtype(torch.float64)
    torch.set_autocast_enabled("cpu", True)
    return x * y, None


def needs_default_flags(x, y):
    assert not torch.backends.cuda.matmul.allow_tf32 and not torch.backends.cudnn.benchmark
    assert torch.get_default_dtype() == torch.float32 and not torch.is_autocast_enabled("cpu")
    return x * y, None


def skips(x, y):
    raise farm.Skip("not today")


def leaves_a_child(x, y):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path(os.environ["TEST_FOLDER"], "child.pid").write_text(str(child.pid))
    time.sleep(600)


def prints_a_gigabyte(x, y):
    if not hasattr(prints_a_gigabyte, "done"):
        prints_a_gigabyte.done = [os.write(1 + part % 2, b"x" * 2**20) for part in range(1024)]
    return x * y, None


answering("right", lambda x, y: (y * x, None))
answering("zeros", lambda x, y: (x * y * 0, None))
answering("nan", lambda x, y: (x * y * torch.nan, None))
answering("other_shape", lambda x, y: ((x * y)[None], None))
answering("other_dtype", lambda x, y: ((x * y).double(), None))
answering("other_structure", lambda x, y: x * y)
answering("tensor_for_none", lambda x, y: (x * y, x))
answering("nothing", lambda x, y: (None, None))
answering("half_precision", lambda x, y: ((x.half() * y.half()).float(), None))
answering("detached", lambda x, y: ((x * y).detach(), None))
answering("yardstick", lambda x, y: x + y, check=False)
answering("raises", lambda x, y: 1 / 0)
answering("segfault", lambda x, y: ctypes.string_at(0))
answering("exits", lambda x, y: sys.exit(7))
answering("exits_hard", lambda x, y: os._exit(9))
answering("out_of_memory", lambda x, y: torch.empty(2**50))
for flaw in ("half", "none", "ones", "overwrites"):
    answering(f"backward_{flaw}", lambda x, y, flaw=flaw: (Product.apply(x, y, flaw), None))
for function in (
    *(one_element_off, overwrites_input, unwritten, right_only_once, sets_flags, needs_default_flags),
    *(skips, leaves_a_child, prints_a_gigabyte),
):
    answering(function.__name__, function)


def slow_prepare(x, more):
    time.sleep(0.5)
    return torch.stack([x, more["y"]]) * 2


@product.provider("prepared", prepare=slow_prepare, finish=lambda z, x, more: (z.flip(0) / 4 - x, None))
def prepared(both):
    return (both[0] * both[1] + 2 * both[0]).flip(0)


@product.provider("badly_prepared", prepare=lambda x, more: (x, more["y"].detach()))
def badly_prepared(x, y):
    return x * y, None


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=["n"])
@triton.jit
def product_kernel(x, y, z, n, BLOCK: tl.constexpr):
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(z + at, tl.load(x + at, at < n) * tl.load(y + at, at < n), at < n)


def in_triton(x, y):
    z = torch.empty_like(x)
    product_kernel[(1,)](x, y, z, len(x))
    return z, None


answering("triton", in_triton)
answering("wrong_triton", lambda x, y: in_triton(x, x))


@farm.benchmark
def fragile(way: str) -> farm.Inputs:
    if way == "skips":
        raise farm.Skip("no such shape")
    if way == "segfaults":
        ctypes.string_at(0)
    return 1 / 0 if way == "raises" else farm.Inputs(torch.randn(4), way)


@fragile.reference("torch")
def fragile_reference(x, way):
    if way == "reference_segfaults":
        ctypes.string_at(0)
    if way == "reference_raises":
        raise AttributeError("a typo")
    if way == "fine_truth_is_too_large" and x.dtype == torch.float64:
        raise torch.OutOfMemoryError
    assert x.dtype == torch.float32
    return x + 1


fragile.provider("other")(lambda x, way: 1 + x)


@farm.benchmark
def mixed(n: int = 64) -> farm.Inputs:
    return farm.Inputs(torch.randn(n, n, requires_grad=True), autocast=torch.bfloat16)


mixed.reference("torch")(lambda x: x @ x)
mixed.provider("by_hand")(lambda x: x.bfloat16() @ x.bfloat16())
mixed.provider("scaled")(lambda x: 1.1 * (x @ x))


@farm.benchmark(tolerance=0.2)
def lenient() -> farm.Inputs:
    return farm.Inputs(torch.randn(50))


lenient.reference("torch")(lambda x: x + 0)
lenient.provider("near")(lambda x: 1.1 * x)
lenient.provider("far")(lambda x: 1.3 * x)


@farm.benchmark(tolerance=0.02)
def dropped_max() -> farm.Inputs:
    return farm.Inputs(torch.randn(3, 5000, requires_grad=True))


def random_max(x):
    return (x * (torch.rand(x.shape) < 0.5)).max(-1)


dropped_max.reference("torch")(random_max)
dropped_max.provider("named", finish=lambda found, x: (found.values, found.indices))(random_max)
dropped_max.provider("off_by_one", finish=lambda found, x: (found.values, found.indices + 1))(random_max)
