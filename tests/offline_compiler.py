"""Compiles kernels for a card that is not there: launches compile, and do not run.

It needs a process of its own, without TRITON_INTERPRET, which `printed_by` starts.
"""

import functools
import json
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget

from allocation import Allocated, compile_once_each, stopping_after_allocation
from descriptors import products_with_unset_descriptors
from machine_code import branch_target, disassembled, dump, instructions, with_addresses_for_labels
from operand_registers import writes_to_running_operands

SHARED_MEMORY_BYTES = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024, 120: 99 * 1024}
TENSOR_MEMORY_COLUMNS = 512


@dataclass(frozen=True)
class Compiled:
    name: str
    shared_bytes: int
    tensor_memory_columns: int
    registers: int | None = None
    spilled_bytes: int | None = None
    miscompiled_products: list[str] | None = None
    spills_beside_products: int | None = None  # None if they were not located


class AbsentDriver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability  # Triton keeps a cache for each device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def fits(kernel, capability):
    """Of a kernel as the scripts print it."""
    has_room = kernel["shared_bytes"] <= SHARED_MEMORY_BYTES[capability]
    return has_room and kernel["tensor_memory_columns"] <= TENSOR_MEMORY_COLUMNS


def printed_by(script, *arguments, first_on_path=None, goal="optimised"):
    """The JSON that a script of tests/kernels prints.

    The `goal` is `optimised` machine code, or that it `fits`. Then each kernel's first launch is assembled without
    optimising, and the others stop once their memory is allocated.
    """
    tests = Path(__file__).parent
    paths = os.pathsep.join(filter(None, [first_on_path, str(tests), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": paths, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    env["COMPILING_GOAL"] = goal
    if goal == "fits":
        env["TRITON_DISABLE_LINE_INFO"] = "1"  # which is quicker, and no part of a kernel's memory
    return json.loads(subprocess.check_output([sys.executable, tests / "kernels" / script, *arguments], env=env))


def pretend_card(capability, locates_spills_in=()):
    """Returns the list that each launch from now on is added to. `locates_spills_in` is how kernels' names start."""
    from farm_kernels import arguments, launching

    launched = []
    card = launching.describe_card(capability // 10, 132, SHARED_MEMORY_BYTES[capability])
    triton.runtime.driver.set_active(AbsentDriver(capability))
    launching.read_card = lambda device: card
    launching.card_of.cache_clear()
    arguments.INTERPRETED = True

    usage = functools.cache(functools.partial(_usage, locates_spills_in=locates_spills_in))

    compile_once_each()

    def compile_only(function, *args, **kwargs):
        if os.environ.get("COMPILING_GOAL") != "fits":
            return launched.append(usage(function.run(*args, warmup=True, **kwargs)))
        is_first = all(one.name != function.__name__ for one in launched)
        try:
            with nullcontext() if is_first else stopping_after_allocation():
                made = function.run(*args, warmup=True, ptx_options="--opt-level=0", **kwargs).metadata
            launched.append(Compiled(function.__name__, made.shared, made.tmem_size or 0))
        except Allocated as stop:
            launched.append(Compiled(function.__name__, stop.shared_bytes, stop.tensor_memory_columns))

    triton.JITFunction.__getitem__ = lambda function, grid: functools.partial(compile_only, function, grid=grid)
    return launched


def _usage(kernel, locates_spills_in):
    cubin = kernel.asm["cubin"]
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", dump(cubin, "cuobjdump", "-res-usage")).groups())
    findings = [], None if stack else 0
    # Disassembling takes longer than compiling a small kernel.
    if "wgmma" in kernel.asm["ptx"] or (stack and kernel.name.startswith(locates_spills_in)):
        code = instructions(with_addresses_for_labels(disassembled(cubin)))
        miscompiled = products_with_unset_descriptors(code) + writes_to_running_operands(code)
        findings = miscompiled, _spills_beside_products(code)
    return Compiled(kernel.name, kernel.metadata.shared, kernel.metadata.tmem_size or 0, registers, stack, *findings)


def _spills_beside_products(code):
    """Loads and stores of local memory in the innermost loop around any product."""
    jumps = [(branch_target(operands), at) for at, _, name, operands in code if name[:3] == "BRA"]
    loops = sorted((range(start, end) for start, end in jumps), key=len)
    products = [at for at, _, name, _ in code if name.startswith(("HMMA", "HGMMA"))]
    innermost = {next((loop for loop in loops if at in loop), range(0)) for at in products}
    return sum(name.startswith(("LDL", "STL")) and any(at in loop for loop in innermost) for at, _, name, _ in code)
