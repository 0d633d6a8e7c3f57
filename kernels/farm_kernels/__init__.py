"""Kernel families, each a library with autograd and a built-in benchmark."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from farm_kernels.patching.swapping import patch

__all__ = ["patch"]


def __getattr__(name: str) -> Any:
    """Imports torch and Triton only when they are needed: commands look for the families' matrices here."""
    if name != "patch":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from farm_kernels.patching.swapping import patch

    return patch
