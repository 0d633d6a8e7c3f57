"""What the interpreter cannot show of einsum: that its kernels fit real cards, and take their fast paths."""

from offline_compiler import SHARED_MEMORY_BYTES, printed_by


def test_every_path_compiles_to_pipelined_products_that_fit():
    kernels = printed_by("compile_einsum.py")

    def those_with(feature):
        return {name for name, kernel in kernels.items() if kernel[feature]}

    products = {name for name in kernels if name.endswith("product")}
    on_hopper = {name for name in products if name.startswith("90")}
    assert (len(kernels), len(products)) == (11, 7)
    assert [name for name, one in kernels.items() if one["shared_bytes"] > SHARED_MEMORY_BYTES[int(name[:2])]] == []
    assert those_with("spilled_bytes") == those_with("miscompiled_products") == those_with("divisions") == set()
    assert those_with("narrow_accesses") <= {"90 split reduction"}
    assert those_with("waiting_loads") == set(kernels) - products
    assert those_with("warpgroup_products") == those_with("engine_loads") == on_hopper
    assert those_with("overlaps_products") == on_hopper - {"90 shifted product"}
    assert those_with("vector_copies") == products - {"90 large product", "90 split product", "90 boxed product"}
