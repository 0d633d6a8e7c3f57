"""Microseconds for each call in a plain eager loop, at sizes where the host is the limit: ours, and torch's.

    python benchmarks/host_time.py [OTHER_CHECKOUT/kernels]

With a folder, its kernels are timed too, as "before". It needs a GPU.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from farm_kernels import einsum, layernorm, linear_attention, sparse, swiglu
from farm_kernels.swiglu.reference import eager_swiglu

DEVICE = "cuda"
ROUNDS, CALLS = 11, 100

Call = Callable[..., Any]
Case = tuple[list[torch.Tensor], Call, Call | None]  # inputs, our function of them, and torch's


def randn(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [torch.randn(shape, device=DEVICE, dtype=torch.bfloat16) / 8 for shape in shapes]


def layer_norm(rows: int, width: int) -> Case:
    inputs = randn((rows, width), (width,), (width,))
    return inputs, layernorm.layer_norm, lambda x, w, b: torch.nn.functional.layer_norm(x, (width,), w, b)


def product(m: int, k: int, n: int) -> Case:
    return randn((m, k), (k, n)), functools.partial(einsum.einsum, "mk,kn->mn"), torch.matmul


def swiglu_mlp(rows: int, width: int, hidden: int) -> Case:
    shapes = [(rows, width), *[(hidden, width), (hidden,)] * 2, (width, hidden), (width,)]
    return randn(*shapes), swiglu.swiglu, eager_swiglu


def attention(name: str, *shape: int) -> Case:
    inputs, function = randn(*[shape] * 4), getattr(linear_attention, name)
    inputs[3] = -inputs[3].abs()
    return inputs if name.endswith("gla") else inputs[:3], lambda *tokens: function(*tokens)[0], None


def decoding(batch: int, heads: int, size: int) -> Case:
    *tokens, state = randn(*[(batch, 1, heads, size)] * 4, (batch, heads, size, size))
    states = {"initial_state": state.float(), "output_final_state": True}
    return tokens, functools.partial(linear_attention.fused_recurrent_gla, **states), None


def on_a_pattern(name: str, batch: int, side: int, depth: int) -> Case:
    mask = torch.rand(side, side, generator=torch.Generator().manual_seed(0)) < 0.05
    pattern = sparse.Pattern.from_mask(mask.to(DEVICE))
    a, b, values = randn((batch, side, depth), (batch, side, depth), (batch, pattern.nnz))
    return {
        "sddmm": ([a, b], lambda a, b: sparse.sddmm(a, b, pattern), None),
        "softmax": ([values], lambda values: sparse.softmax(values, pattern), None),
        "spmm": ([values, b], lambda values, b: sparse.spmm(values, pattern, b), None),
    }[name]


# "fwd" wants no gradient, "train" is a forward pass that does, and "fwd_bwd" also takes it.
CASES = [
    *[("fwd", layer_norm, *size) for size in [(2048, 1024), (37, 768), (512, 4096)]],
    ("train", layer_norm, 2048, 1024),
    *[("fwd_bwd", layer_norm, *size) for size in [(2048, 1024), (37, 768)]],
    *[("fwd", product, *size) for size in [(1024, 1024, 1024), (384, 512, 640), (16, 4096, 256)]],
    *[("fwd", swiglu_mlp, *size) for size in [(256, 256, 512), (40, 384, 1024)]],
    *[(mode, swiglu_mlp, 256, 256, 512) for mode in ("train", "fwd_bwd")],
    ("fwd", attention, "chunk_gla", 1, 64, 4, 32),
    *[(mode, attention, "chunk_retention", 2, 128, 4, 64) for mode in ("fwd", "train", "fwd_bwd")],
    ("fwd", attention, "fused_recurrent_gla", 2, 16, 4, 64),
    ("fwd", decoding, 4, 8, 64),
    *[("fwd", on_a_pattern, name, 4, 256, 64) for name in ("sddmm", "softmax", "spmm")],
    *[(mode, on_a_pattern, "spmm", 4, 256, 64) for mode in ("train", "fwd_bwd")],
]


def calls_of(mode: str, make: Callable[..., Case], *sizes: Any) -> list[Call]:
    inputs, *functions = make(*sizes)
    inputs = [one.requires_grad_(mode != "fwd") for one in inputs]
    if mode != "fwd_bwd":
        return [functools.partial(function, *inputs) for function in functions if function]
    upstream = torch.randn_like(functions[0](*inputs))

    def both_passes(function: Call) -> Any:
        return torch.autograd.grad(function(*inputs), inputs, upstream)

    return [functools.partial(both_passes, function) for function in functions if function]


def loop_us(call: Call, count: int) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / count * 1e6


def serve_rounds() -> None:
    """One for each line of input, which gives its case's number."""
    calls_for = functools.lru_cache(1)(lambda number: calls_of(*CASES[number]))
    for line in sys.stdin:
        print(json.dumps([loop_us(call, CALLS) for call in calls_for(int(line))]), flush=True)


def start(kernels: Path, *options: str) -> subprocess.Popen[str]:
    paths = os.pathsep.join(filter(None, [str(kernels), os.environ.get("PYTHONPATH")]))
    command, pipe = [sys.executable, sys.argv[0], *options], subprocess.PIPE
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, stdin=pipe, stdout=pipe, text=True)


def finish(process: subprocess.Popen[str]) -> None:
    process.communicate()
    if process.returncode:
        sys.exit(f"{' '.join(process.args)} failed")


def round_us(server: subprocess.Popen[str], number: int) -> list[float]:
    print(number, file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def medians_us(servers: list[subprocess.Popen[str]], number: int) -> list[list[float]]:
    """Of each server's calls. All take turns, so that a change in the host's speed reaches them alike."""
    rounds = [[round_us(server, number) for server in servers] for _ in range(1 + ROUNDS)]
    return [list(map(statistics.median, zip(*own, strict=True))) for own in zip(*rounds[1:], strict=True)]


def compare(folders: list[Path]) -> None:
    shares = max(1, min(16, len(os.sched_getaffinity(0))) // len(folders))
    compilers = [start(one, "--compile", str(share), str(shares)) for one in folders for share in range(shares)]
    for process in compilers:
        finish(process)
    servers = [start(one, "--serve") for one in folders]
    headings = ["ours", "torch", "ratio", *["before", "ratio"] * len(folders[1:])]
    print(f"{'µs for each call':52}" + "".join(f"{one:>8}" for one in headings))
    for number, (mode, make, *sizes) in enumerate(CASES):
        (own, *torchs), *before = medians_us(servers, number)
        others = [torchs[0] if torchs else None, *(times[0] for times in before)]
        cells = "".join(" " * 16 if other is None else f"{other:8.1f}{own / other:8.2f}" for other in others)
        print(f"{' '.join([make.__name__, *map(str, sizes)]):44}{mode:8}{own:8.1f}{cells}".rstrip())
    for server in servers:
        finish(server)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("before", nargs="?", type=Path, help="another checkout's kernels folder")
    parser.add_argument("--compile", nargs=2, type=int, help=argparse.SUPPRESS)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.compile:
        share, shares = options.compile
        for case in CASES[share::shares]:
            calls_of(*case)[0]()
    elif options.serve:
        serve_rounds()
    elif options.before and not (options.before / "farm_kernels").is_dir():
        parser.error(f"{options.before} has no farm_kernels")
    else:
        compare([Path(__file__).resolve().parents[1] / "kernels", *filter(None, [options.before])])


if __name__ == "__main__":
    main()
