"""The tile sizes of each kernel. They are chosen, not autotuned, so that a first call compiles only what it runs."""

from dataclasses import dataclass, replace

import torch

from farm_kernels.launching import card_of, cdiv, next_power_of_2


@dataclass(frozen=True)
class Config:
    keys: int
    values: int
    warps: int
    stages: int
    by_engine: bool = False
    tiles: int = 1  # of `keys` each, that a program of the wide scan holds
    in_cuda: bool = False  # the wide scan is that of wide_scan.cu

    @property
    def resident(self) -> int:
        """Programs on a multiprocessor. Each takes nearly all the registers that its threads may have."""
        return 8 // self.warps


# For bf16 on Hopper.
_ROOMY = {
    "gated": Config(128, 128, 8, 3, by_engine=True),
    "gated with states": Config(128, 128, 8, 2, by_engine=True),
    "states": Config(128, 128, 8, 3, by_engine=True),
    "operands": Config(64, 64, 4, 3, by_engine=True),
    "gradients": Config(64, 64, 4, 2),
    "gradients of wide values": Config(64, 64, 4, 3),  # with two stages, no load overlaps a product
    "retention": Config(128, 64, 4, 3, by_engine=True),  # it repeats little for each block, and two programs overlap
    "parallel": Config(128, 128, 8, 3),
}
_WIDE = Config(128, 128, 8, 3, by_engine=True, tiles=2)
_MOST_KEYS_IN_CUDA = 256  # in one block


def wide_config(k: torch.Tensor, v: torch.Tensor, is_gated: bool) -> Config | None:
    """For the wide scan, if that is the one to take. Retention repeats little work for each block of values."""
    card, key_size, value_size = card_of(k.device), k.shape[-1], v.shape[-1]
    if k.dtype != torch.bfloat16 or not card.has_hoppers_shared_memory or card.has_tensor_memory:
        return None
    if 2 * key_size <= _WIDE.keys or 2 * value_size <= _WIDE.values:  # its tiles would be half empty
        return None
    if key_size <= _WIDE.keys and not (is_gated and value_size > _WIDE.values):
        return None
    if card.runs_hopper_cuda:
        return in_cuda(key_size)
    return _WIDE if key_size > _WIDE.keys else replace(_WIDE, tiles=1)


def padding_of_heads(k: torch.Tensor, v: torch.Tensor, is_gated: bool) -> tuple[int, int]:
    """The keys and values to add, so that the wide scan can take them."""
    keys, values = -k.shape[-1] % 8, -v.shape[-1] % 8
    return (keys, values) if (keys or values) and wide_config(k, v, is_gated) else (0, 0)


def in_cuda(key_size: int) -> Config:
    """Its blocks share a head's keys evenly."""
    return replace(_WIDE, keys=cdiv(key_size, 64 * cdiv(key_size, _MOST_KEYS_IN_CUDA)) * 64, tiles=1, in_cuda=True)


def has_gradients_in_cuda(k: torch.Tensor, g: torch.Tensor) -> bool:
    """Narrower heads would leave most of its tiles empty."""
    return card_of(k.device).runs_hopper_cuda and k.dtype == g.dtype == torch.bfloat16 and k.shape[-1] > 32


def chunk_size(dtype: torch.dtype) -> int:
    return 64 if dtype == torch.bfloat16 else 32  # wider operands must fit in shared memory


def config_for(kernel: str, k: torch.Tensor, v: torch.Tensor, g: torch.Tensor | None = None) -> Config:
    card = card_of(k.device)
    if k.dtype != torch.bfloat16:
        config = Config(64, 64, 4, 1 if kernel == "gradients" else 2)
    elif card.has_tensor_memory and g is not None:
        # Larger tiles' accumulators do not fit, and Triton cannot pipeline these loops' stores through the copy engine.
        config = Config(64, 64, 4, 2)
    elif not card.has_hoppers_shared_memory:
        config = Config(64 if kernel == "gradients" or (g is not None and g.itemsize > 2) else 128, 64, 4, 2)
    else:
        is_wide = kernel == "gradients" and v.shape[-1] > _WIDE.values
        config = _ROOMY["gradients of wide values" if is_wide else kernel]
    keys, values = (
        min(max(next_power_of_2(tokens.shape[-1]), 16), most) for tokens, most in ((k, config.keys), (v, config.values))
    )
    stages = min(config.stages, 2) if g is not None and g.itemsize > 2 else config.stages
    # On a smaller tile, two programs of four warps beat one of eight, even where they spill registers.
    warps = config.warps if min(keys, values) >= min(config.keys, config.values) else 4
    return Config(keys, values, warps, stages, config.by_engine)
