"""What the interpreter cannot show: that the layers' kernels compile for Hopper, and fit it."""

import pytest

from offline_compiler import fits, printed_by


@pytest.mark.timeout(600)
def test_every_kernel_compiles_and_fits_in_shared_memory():
    kernels = printed_by("compile_layers.py", "90")
    assert len({kernel["name"] for kernel in kernels}) == 21
    assert [kernel for kernel in kernels if not fits(kernel, 90)] == []
    assert [kernel for kernel in kernels if kernel["miscompiled_products"]] == []
    assert not any(one["spills_beside_products"] for one in kernels if one["name"] == "wide_scan")
    # SwiGLU's tiles leave no register spare. The bias sums spill a few, which costs less than narrower chunks would.
    spills = [one["spills_beside_products"] for one in kernels if one["name"].startswith("swiglu")]
    assert sorted(spills)[-2] == 0 and max(spills) <= 16
