"""What the interpreter cannot show: that the layers' kernels compile for real cards, and fit them."""

import pytest

from offline_compiler import fits, printed_by


@pytest.mark.timeout(600)
@pytest.mark.parametrize("capability", [86, 90])
def test_every_kernel_compiles_and_fits_in_shared_memory(capability):
    kernels = printed_by("compile_layers.py", str(capability), goal="optimised" if capability == 90 else "assembled")
    assert len({kernel["name"] for kernel in kernels}) == 18
    assert [kernel for kernel in kernels if not fits(kernel, capability)] == []
    assert [kernel for kernel in kernels if kernel["miscompiled_products"]] == []
    # SwiGLU's tiles leave no register spare. The bias sums spill a few, which costs less than narrower chunks would.
    spills = [one["spills_beside_products"] for one in kernels if one["name"].startswith("swiglu")]
    assert sorted(spills)[-2] == 0 and max(spills) <= 16


def test_gated_attention_fits_in_tensor_memory():
    """tests/triton_versions.py compiles every family for this card, and for the others."""
    kernels = printed_by("compile_gla.py", "100", goal="allocated")
    assert [fits(kernel, 100) and kernel["tensor_memory_columns"] > 0 for kernel in kernels] == [True] * 4
