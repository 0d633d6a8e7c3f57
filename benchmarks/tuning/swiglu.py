"""SwiGLU's Hopper kernels under other configs than those of configs.py. swiglu.toml lists them."""

from typing import Any

import torch
from copying import copy_of

from farm_kernels.replaying import forget_replays
from farm_kernels.swiglu import benchmark, configs, swiglu_packed

CHOSEN = dict(configs.BY_ENGINE)
configs._LEAST_FILL = 0  # or some shapes would not take the backward kernel at all

swiglu = copy_of(benchmark.swiglu, ["liger"])


def configured(kernels: list[str]) -> Any:
    def provider(*operands: Any, **fields: Any) -> torch.Tensor:
        wanted = CHOSEN | (dict.fromkeys(kernels, configs.Config(**fields)) if fields else {})
        if wanted != configs.BY_ENGINE:
            configs.BY_ENGINE.update(wanted)
            forget_replays()
        return swiglu_packed(*operands)

    return provider


packed = benchmark.swiglu.providers["packed"].prepare
swiglu.provider("forward", prepare=packed)(configured(["forward", "inference"]))
swiglu.provider("backward", prepare=packed)(configured(["backward"]))
