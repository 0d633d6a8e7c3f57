"""What a cold run starts without."""

from pathlib import Path

_VARIABLES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH", "FARM_HOME")


def caches_in(folder: str | Path) -> dict[str, str]:
    """The environment variables that move every cache there. The names are short, since one holds Redis's socket."""
    return {name: f"{folder}/{number}" for number, name in enumerate(_VARIABLES)}
