"""Triton on a CPU worker: small inputs run in the interpreter, and the rest are skipped."""

import importlib.util

import torch

from farm.api import Skip
from farm_workers.measuring import triton_hooks

MAX_ELEMENTS = 2**20
MAX_PROGRAMS = 4096


class Interpreter:
    def __init__(self) -> None:
        self.launches = 0
        if importlib.util.find_spec("triton"):
            triton_hooks.watch_interpreter(self._before_launch)

    def _before_launch(self, tensors: list[torch.Tensor], programs: int) -> None:
        self.launches += 1
        if any(tensor.dtype == torch.bfloat16 for tensor in tensors):
            raise Skip("Triton's interpreter computes bfloat16 wrongly, so this needs a GPU")
        if programs > MAX_PROGRAMS or any(tensor.numel() > MAX_ELEMENTS for tensor in tensors):
            raise Skip(
                f"too large for Triton's interpreter (over {MAX_ELEMENTS:,} elements or {MAX_PROGRAMS:,} programs), "
                "so this needs a GPU"
            )
