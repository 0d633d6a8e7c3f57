"""A script that knows nothing of farm. `farm run examples/old_script.py` makes a case of each size and line."""

import torch
import triton.testing

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@triton.testing.perf_report(
    triton.testing.Benchmark(
        x_names=["size"],
        x_vals=[2**power for power in range(12, 23, 2)],
        x_log=True,
        line_arg="way",
        line_vals=["fused", "apart"],
        line_names=["addcmul", "mul, then add"],
        ylabel="GB/s",
        plot_name="multiply-add",
        args={"dtype": torch.float32},
    )
)
def multiply_add(size, way, dtype):
    x, y, z = (torch.rand(size, dtype=dtype, device=DEVICE) for _ in range(3))
    work = (lambda: torch.addcmul(z, x, y)) if way == "fused" else (lambda: x * y + z)
    middle, fast, slow = triton.testing.do_bench(work, quantiles=[0.5, 0.2, 0.8])
    return [4 * x.nbytes / ms / 1e6 for ms in (middle, slow, fast)]


multiply_add.run(print_data=True)
