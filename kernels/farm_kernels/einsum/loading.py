"""Makes a Triton kernel of generated source, with no file."""

import functools
import hashlib
import linecache
from typing import Any

from farm_kernels.einsum.generation import Kernel


@functools.cache
def load(kernel: Kernel) -> Any:
    """Triton reads the source back through `inspect`, and keys its cache by it, so every process shares one entry."""
    filename = f"<{kernel.name} {hashlib.sha256(kernel.text.encode()).hexdigest()[:16]}>"
    # With no time of modification, linecache does not look for the file, nor drop the entry.
    linecache.cache[filename] = (len(kernel.text), None, kernel.text.splitlines(keepends=True), filename)
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(kernel.text, filename, "exec"), namespace)
    return namespace[kernel.name]
