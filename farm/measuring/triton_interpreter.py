"""Triton on a CPU worker: small inputs run in the interpreter, and the rest are skipped."""

import importlib.util
from contextlib import ExitStack

import torch

from farm.api import Skip
from farm.measuring.compat import interpreter_hooks

MAX_ELEMENTS = 2**20
MAX_PROGRAMS = 4096


class Interpreter:
    def __init__(self) -> None:
        self.launches = 0
        self._patches = ExitStack()
        if importlib.util.find_spec("triton"):
            interpreter_hooks.watch_interpreter(self._patches, self._before_launch)

    def close(self) -> None:
        self._patches.close()

    def _before_launch(self, tensors: list[torch.Tensor], programs: int) -> None:
        self.launches += 1
        if any(tensor.dtype == torch.bfloat16 for tensor in tensors):
            raise Skip("Triton's interpreter computes bfloat16 wrongly, so this needs a GPU")
        if programs > MAX_PROGRAMS or any(tensor.numel() > MAX_ELEMENTS for tensor in tensors):
            raise Skip(
                f"too large for Triton's interpreter (over {MAX_ELEMENTS:,} elements or {MAX_PROGRAMS:,} programs), "
                "so this needs a GPU"
            )
