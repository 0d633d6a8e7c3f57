"""What tuning knows of Triton's kernels without importing Triton."""

import inspect
import sys
from typing import Any

AUTOTUNED = "autotuned"  # the tuning key that names a kernel under triton.autotune
LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
LIBRARIES = {*sys.stdlib_module_names, "farm", "numpy", "torch", "triton"}  # no user tunes their code


def is_kernel(value: object) -> bool:
    """Whether it is launched as `value[grid](...)`."""
    return any(kind.__name__ in ("KernelInterface", "TunedKernel") for kind in type(value).__mro__)


def python_function(value: Any) -> Any:
    """What a kernel, a partial or a decorated function was made of."""
    while is_kernel(value):
        value = value.fn
    return python_function(value.func) if type(value).__name__ == "partial" else inspect.unwrap(value)
