"""Prints, for the named cases or for all, what the driver is given by Triton's launches and by their replays."""

import json
import sys
from unittest import mock

import torch
import triton

from farm_kernels.replaying import cache
from launch_cases import CASES, misaligned, strided, with_gradients
from stand_in_driver import StandIn

driver = StandIn()


def moved(tensors):
    """The first is copied to another address, with the same signature."""
    first = tensors[0]
    copy = first.new_empty(0).set_(first.untyped_storage().clone(), first.storage_offset(), first.shape, first.stride())
    return [copy, *tensors[1:]]


def compared(compute, inputs):
    """The replay gets another first tensor and another stream than its recording had."""
    driver.stream = 0
    for _ in range(2):
        compute(*moved(inputs))
    driver.stream = 7
    with mock.patch.object(cache, "IS_ENABLED", False):
        ordinary = driver.launches_of(compute, inputs)
    with mock.patch.object(triton.JITFunction, "run", side_effect=AssertionError("it was not replayed")):
        replayed = driver.launches_of(compute, inputs)
    return {"kernels": [name for name, _, _ in ordinary], "are_equal": replayed == ordinary}


def main(names):
    findings = {}
    for name in names or CASES:
        compute, inputs = CASES[name](torch.bfloat16, 64)
        findings[name] = compared(compute, inputs)
        findings[f"{name}, misaligned"] = compared(compute, [misaligned(inputs[0]), *inputs[1:]])
        if not names:
            findings[f"{name}, strided"] = compared(compute, [strided(inputs[0]), *inputs[1:]])
            findings[f"{name}, backward"] = compared(with_gradients(compute), inputs)
    print(json.dumps(findings, indent=1))
    return 0 if all(one["are_equal"] for one in findings.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
