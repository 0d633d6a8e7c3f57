"""What the interpreter cannot show: that the sparse kernels compile for real cards, and fit them."""

from offline_compiler import SHARED_MEMORY_BYTES, printed_by


def test_the_kernels_compile_and_fit():
    report = printed_by("compile_sparse.py")
    hopper, ampere = report["90"], report["86"]
    assert len({kernel["name"] for kernel in hopper + ampere}) == 8
    assert [kernel for kernel in ampere if kernel["shared_bytes"] > SHARED_MEMORY_BYTES[86]] == []
    # Two programs must share a multiprocessor, for one to split its operands while the other multiplies.
    assert [kernel for kernel in hopper if 2 * kernel["shared_bytes"] > SHARED_MEMORY_BYTES[90]] == []
    assert [kernel for kernel in hopper + ampere if kernel["spilled_bytes"] or kernel["miscompiled_products"]] == []
