"""Fused sparse attention under other configs than those of attending/configs.py, for one of its passes at a time."""

from typing import Any

import torch
from copying import copy_of
from overriding import Override

import farm
from farm_kernels.sparse import Pattern, attention, attention_benchmark
from farm_kernels.sparse.attending import configs

built_in = attention_benchmark.sparse_attention
sparse_attention = copy_of(built_in, [])
OVERRIDES = {
    name: Override(configs, f"for_{name}", lambda side, work, *_: side == work.side) for name in ("tiles", "gathers")
}


def configured(kernel: str) -> Any:
    def provider(*operands: Any, side: str = "forward", **fields: int) -> torch.Tensor:
        pattern: Pattern = operands[3]
        if fields.get("rows", 0) > (pattern.by_keys if side == "keys" else pattern.by_queries).height:
            raise farm.Skip("the pattern's tiles have fewer rows")
        for name, override in OVERRIDES.items():
            override.set(fields if name == kernel else {}, side)
        return attention(*operands)

    return provider


for kernel in OVERRIDES:
    sparse_attention.provider(kernel, prepare=built_in.providers["fused"].prepare)(configured(kernel))
