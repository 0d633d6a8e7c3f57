"""What the interpreter cannot show of einsum: that its kernels fit real cards, and take their fast paths."""

import pytest

from machine_code import instructions
from offline_compiler import SHARED_MEMORY_BYTES, printed_by
from operand_registers import writes_to_running_operands


@pytest.mark.parametrize(("left_running", "expected"), [(0, []), (1, ["0x0"])])
def test_a_loop_that_refills_a_running_products_registers_is_found(left_running, expected):
    loop = f"""
        /*0000*/ LDSM.16.M88.4 R136, [R2] ;
        /*0010*/ HGMMA.64x128x16.F32 R24, R136, gdesc[UR4], R24, gsb0 ;
        /*0020*/ WARPGROUP.DEPBAR.LE gsb0, {left_running:#x} ;
        /*0030*/ @P0 BRA 0x0 ;
        /*0040*/ EXIT ;
    """
    assert writes_to_running_operands(instructions(loop)) == expected


def test_every_path_compiles_to_pipelined_products_that_fit():
    kernels = printed_by("compile_einsum.py")

    def those_with(feature):
        return {name for name, kernel in kernels.items() if kernel[feature]}

    products = {name for name in kernels if name.endswith("product")}
    on_hopper = {name for name in products if name.startswith("90")}
    assert (len(kernels), len(products)) == (15, 10)
    assert [name for name, one in kernels.items() if one["shared_bytes"] > SHARED_MEMORY_BYTES[int(name[:2])]] == []
    assert those_with("spilled_bytes") == those_with("miscompiled_products") == those_with("divisions") == set()
    assert those_with("narrow_accesses") <= {"90 split reduction"}
    assert those_with("warpgroup_products") == on_hopper
    assert those_with("engine_loads") == on_hopper - {"90 split product", "90 held flat product"}
    # A realigned tile passes through registers, which a product that is still running must not be reading.
    realigned = {"90 shifted product", "90 held product", "90 held flat product", "90 gradient product"}
    assert those_with("overlaps_products") == those_with("leaves_products_running") == on_hopper - realigned
    assert those_with("waiting_loads") == set(kernels) - products | realigned
    assert those_with("vector_copies") == products - realigned - {"90 large product", "90 boxed product"}
