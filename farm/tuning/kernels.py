"""What tuning knows of Triton's kernels without importing Triton."""

import inspect
import re
import sys
from typing import Any

AUTOTUNED = "autotuned"  # the tuning key that names a kernel under triton.autotune
LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
LIBRARIES = {*sys.stdlib_module_names, "farm", "numpy", "torch", "triton"}  # no user tunes their code


def is_kernel(value: object) -> bool:
    """Whether it is launched as `value[grid](...)`."""
    return any(kind.__name__ in ("KernelInterface", "TunedKernel") for kind in type(value).__mro__)


def awaits_jit(function: Any) -> bool:
    """Whether its source has `triton.jit` above `farm.tuned`."""
    try:
        decorators = re.split(r"(?m)^\s*def ", inspect.getsource(function))[0]
    except OSError:
        return False
    return bool(re.search(r"(?ms)^\s*@triton\.jit\b.*^\s*@[\w.]*tuned\(", decorators))


def python_function(value: Any) -> Any:
    """What a kernel, a partial or a decorated function was made of."""
    while is_kernel(value):
        value = value.fn
    return python_function(value.func) if type(value).__name__ == "partial" else inspect.unwrap(value)
