"""Every family compiles for the cards that it has not run on, and fits them. The other tests here cover sm_90."""

import pytest

from offline_compiler import fits, printed_by


@pytest.mark.timeout(600)
@pytest.mark.parametrize("capability", [100, 80, 86, 120])
def test_every_family_compiles_and_fits(capability):
    kernels = printed_by("compile_families.py", str(capability), goal="fits")
    assert len({kernel["name"] for kernel in kernels}) == 34
    assert [kernel for kernel in kernels if not fits(kernel, capability)] == []
    assert any(kernel["tensor_memory_columns"] for kernel in kernels) == (capability == 100)
