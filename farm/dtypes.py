"""The spellings of torch's dtypes, known without importing torch."""

from farm.errors import unknown

_ALIASES = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float", "single"),
    "float64": ("fp64", "f64", "double"),
    "float8_e4m3fn": ("e4m3", "fp8_e4m3"),
    "float8_e5m2": ("e5m2", "fp8_e5m2"),
    "float8_e4m3fnuz": (),
    "float8_e5m2fnuz": (),
    "float8_e8m0fnu": (),
    "float4_e2m1fn_x2": (),
    "int8": ("i8",),
    "int16": ("i16", "short"),
    "int32": ("i32", "int"),
    "int64": ("i64", "long"),
    "uint8": ("u8",),
    "uint16": ("u16",),
    "uint32": ("u32",),
    "uint64": ("u64",),
    "bool": (),
    "complex32": ("chalf",),
    "complex64": ("cfloat",),
    "complex128": ("cdouble",),
}
_NAMES = {spelling: name for name, aliases in _ALIASES.items() for spelling in (name, *aliases)}


def dtype_name(spelling: object) -> str:
    """torch's own name for a dtype: `FP16`, `half` and `torch.float16` are all `float16`."""
    name = _NAMES.get(str(spelling).strip().lower().removeprefix("torch."))
    if name is None:
        raise ValueError(unknown("dtype", spelling, _ALIASES))
    return name


def is_dtype_name(text: str) -> bool:
    """Whether it is torch's own name for one, and no alias."""
    return text in _ALIASES


def is_dtype(value: object) -> bool:
    """Whether it is one of torch's dtype objects, and has a spelling here."""
    kind = type(value)
    return (kind.__module__, kind.__name__) == ("torch", "dtype") and is_dtype_name(str(value).removeprefix("torch."))
