"""Chunked GLA and retention, by the rule and with the scan in CUDA C++."""

from typing import Any

import torch
from copying import copy_of

from farm_kernels.linear_attention import benchmark, configs, scans
from farm_kernels.replaying import forget_replays


def always_in_cuda(k: torch.Tensor, v: torch.Tensor, is_gated: bool) -> configs.Config:
    return configs.in_cuda(k.shape[-1])


def with_both_scans(built_in: Any) -> Any:
    copy, function = copy_of(built_in, ["fla_chunk", "helion"]), built_in.providers["chunk"].function

    def taking(rule: Any) -> Any:
        def provider(*tensors: torch.Tensor) -> torch.Tensor:
            if scans.wide_config is not rule:
                scans.wide_config = rule
                forget_replays()
            return function(*tensors)

        return provider

    copy.provider("chunk")(taking(configs.wide_config))
    copy.provider("cuda")(taking(always_in_cuda))
    return copy


gla, retention = map(with_both_scans, (benchmark.gla, benchmark.retention))
