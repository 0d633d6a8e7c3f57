"""The text of matmul.cu for one config. Sizes are arguments, so many shapes share a kernel."""

from pathlib import Path

from farm_kernels.einsum.matmul.configs import Config, Pairing, Shape

INSTRUCTIONS, KERNEL = (Path(__file__).with_name(name).read_text() for name in ("hopper.cuh", "matmul.cu"))


def source_of(shape: Shape, config: Config, is_bf16: bool) -> str:
    sums, element = config.columns // 2, "bf16" if is_bf16 else "f16"
    product = (
        f"{{ .reg .pred adds; setp.ne.b32 adds, %{sums + 2}, 0;"
        f" wgmma.mma_async.sync.aligned.m64n{config.columns}k16.f32.{element}.{element}"
        f" {{{', '.join(f'%{one}' for one in range(sums))}}}, %{sums}, %{sums + 1}, adds, 1, 1,"
        f" {shape.left_is_transposed:d}, {shape.right_is_transposed:d}; }}"
    )
    numbers = {
        "ROWS": config.rows,
        "COLUMNS": config.columns,
        "WARPGROUPS": config.warpgroups,
        "STAGES": config.stages,
        "CHUNK_COLUMNS": config.chunk_columns,
        "CHUNKS": config.chunks,
        "SHARED_BYTES": config.shared_bytes,
        "LEFT_IS_TRANSPOSED": shape.left_is_transposed,
        "RIGHT_IS_TRANSPOSED": shape.right_is_transposed,
        **{one.name: one == config.pairing for one in Pairing if one != Pairing.NONE},
    }
    definitions = {name: f"{number:d}" for name, number in numbers.items()} | {
        "ELEMENT_NAME": f'"{element}"',
        "PRODUCT_TEXT": f'"{product}"',
        "PRODUCT_SUMS": ", ".join(f'"+f"(sum[{one}])' for one in range(sums)),
    }
    return "".join(f"#define {name} {text}\n" for name, text in definitions.items()) + INSTRUCTIONS + KERNEL
