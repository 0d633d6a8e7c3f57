"""A kernel under triton.autotune, whose provider takes no config. Its list has a wrong entry and a pruned one."""

import triton
import triton.language as tl

import farm


def prune(configs, arguments, **_):
    return [config for config in configs if config.kwargs["BLOCK"] <= 2 * arguments["n"]]


@triton.heuristics({"FACTOR": lambda _: 2})
@triton.autotune(
    [triton.Config({"BLOCK": block, "SLIP": int(block == 32)}, num_warps=2) for block in (16, 32, 64, 1024)],
    key=["n"],
    prune_configs_by={"early_config_prune": prune},
)
@triton.jit
def double_kernel(x_ptr, y_ptr, n, FACTOR: tl.constexpr, BLOCK: tl.constexpr, SLIP: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, FACTOR * tl.load(x_ptr + at, at < n) + SLIP, at < n)


@farm.benchmark
def double(n: int):
    import torch

    return farm.Inputs(torch.randn(n))


double.reference("torch")(lambda x: 2 * x)


@double.provider("triton")
def launch(x):
    y = x.new_empty(x.shape)
    double_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x))
    return y


halved = farm.benchmark(double.make_inputs)
halved.provider("plain")(lambda x: x / 2)
