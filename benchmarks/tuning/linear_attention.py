"""Chunked GLA and retention, by the rule, and with the scan in each language."""

from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from copying import copy_of

from farm_kernels.launching import card_of
from farm_kernels.linear_attention import benchmark, configs, scans
from farm_kernels.replaying import forget_replays


def always_in_cuda(k: torch.Tensor, v: torch.Tensor, is_gated: bool) -> configs.Config:
    return configs.in_cuda(k.shape[-1])


def never_in_cuda(k: torch.Tensor, v: torch.Tensor, is_gated: bool) -> configs.Config | None:
    with mock.patch.object(configs, "card_of", return_value=replace(card_of(k.device), runs_hopper_cuda=False)):
        return configs.wide_config(k, v, is_gated)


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
    copy.provider("triton")(taking(never_in_cuda))
    copy.provider("cuda")(taking(always_in_cuda))
    return copy


gla, retention = map(with_both_scans, (benchmark.gla, benchmark.retention))
