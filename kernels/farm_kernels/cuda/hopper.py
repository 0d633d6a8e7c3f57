"""Puts together the text of a kernel for Hopper."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

INSTRUCTIONS, STAGING = (Path(__file__).with_name(name).read_text() for name in ("hopper.cuh", "staging.cuh"))

LINE_BYTES = 128
SQUARE_BYTES = 64 * LINE_BYTES
BARRIER_BYTES = 16  # of a stage


class Product(NamedTuple):
    """One form of `multiply` that a kernel calls."""

    columns: int
    left_is_transposed: bool | None  # None if it is in registers
    right_is_transposed: bool


def source_of(kernel: str, numbers: Mapping[str, int], is_bf16: bool, products: Iterable[Product]) -> str:
    element = "bf16" if is_bf16 else "f16"
    definitions = [
        f'#define ELEMENT_NAME "{element}"\n',
        *(f"#define {name} {one:d}\n" for name, one in numbers.items()),
    ]
    return "".join([*definitions, INSTRUCTIONS, *(_defined(one, element) for one in products), STAGING, kernel])


def _defined(product: Product, element: str) -> str:
    """The instruction names each of its registers, which no template can do."""
    sums, right = product.columns // 2, f"{product.right_is_transposed:d}"
    if product.left_is_transposed is None:
        flags, left_type, inputs = right, "const unsigned*", ", ".join(f'"r"(left[{one}])' for one in range(4))
        left = f"{{{_operands(sums + 2, 4)}}}"
    else:
        flags, left_type, inputs = f"{product.left_is_transposed:d}, {right}", "unsigned long long", '"l"(left)'
        left = _operands(sums + 2, 1)
    return f"""
template <>
INSTRUCTION void multiply<{flags}>(float (&sum)[{sums}], {left_type} left, unsigned long long right, bool adds) {{
    asm volatile(
        "{{ .reg .pred adds; setp.ne.b32 adds, %{sums + 1}, 0;"
        " wgmma.mma_async.sync.aligned.m64n{product.columns}k16.f32.{element}.{element}"
        " {{{_operands(0, sums)}}}, {left}, %{sums}, adds, 1, 1, {flags}; }}"
        : {", ".join(f'"+f"(sum[{one}])' for one in range(sums))}
        : "l"(right), "r"(static_cast<int>(adds)), {inputs});
}}
"""


def _operands(first: int, count: int) -> str:
    return ", ".join(f"%{first + one}" for one in range(count))
