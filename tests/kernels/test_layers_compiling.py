"""What the interpreter cannot show: that the layers' kernels compile for real cards, and fit them."""

import pytest

from offline_compiler import SHARED_MEMORY_BYTES, printed_by


@pytest.mark.timeout(600)
@pytest.mark.parametrize("capability", [86, 90])
def test_every_kernel_compiles_and_fits_in_shared_memory(capability):
    kernels = printed_by("compile_layers.py", str(capability))
    assert len({kernel["name"] for kernel in kernels}) == 17
    assert [kernel for kernel in kernels if kernel["shared_bytes"] > SHARED_MEMORY_BYTES[capability]] == []
    assert [kernel for kernel in kernels if kernel["miscompiled_products"]] == []
    # SwiGLU's tiles leave no register spare. The bias sums spill a few, which costs less than narrower chunks would.
    spills = [one["spills_beside_products"] for one in kernels if one["name"].startswith("swiglu")]
    assert sorted(spills)[-2] == 0 and max(spills) <= 16
