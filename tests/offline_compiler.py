"""Compiles kernels for a card that is not there: launches compile, and do not run.

It needs a process of its own, without TRITON_INTERPRET, which `printed_by` starts.
"""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget

from descriptors import products_with_unset_descriptors
from machine_code import branch_target, instructions
from operand_registers import writes_to_running_operands

SHARED_MEMORY_BYTES = {86: 99 * 1024, 90: 227 * 1024}


@dataclass(frozen=True)
class Compiled:
    name: str
    shared_bytes: int
    registers: int
    spilled_bytes: int
    miscompiled_products: list[str]
    spills_beside_products: int | None  # None if they were not located


class AbsentDriver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability  # Triton keeps a cache for each device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def printed_by(script, *arguments):
    """The JSON that a script of tests/kernels prints."""
    tests = Path(__file__).parent
    paths = os.pathsep.join(filter(None, [str(tests), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": paths, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    return json.loads(subprocess.check_output([sys.executable, tests / "kernels" / script, *arguments], env=env))


def pretend_card(capability, locates_spills_in=()):
    """Returns the list that each launch from now on is added to. `locates_spills_in` is how kernels' names start."""
    from farm_kernels import arguments, launching

    launched = []
    card = launching.Card(132, SHARED_MEMORY_BYTES[capability], capability >= 90)
    triton.runtime.driver.set_active(AbsentDriver(capability))
    launching.read_card = lambda device: card
    launching.card_of.cache_clear()
    arguments.INTERPRETED = True

    usage = functools.cache(functools.partial(_usage, locates_spills_in=locates_spills_in))

    def compile_only(function, grid):
        return lambda *args, **kwargs: launched.append(usage(function.run(*args, grid=grid, warmup=True, **kwargs)))

    triton.JITFunction.__getitem__ = compile_only
    return launched


def _usage(kernel, locates_spills_in):
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", _dump(kernel, "-res-usage")).groups())
    findings = [], None if stack else 0
    # Disassembling takes longer than compiling a small kernel.
    if "wgmma" in kernel.asm["ptx"] or (stack and kernel.name.startswith(locates_spills_in)):
        code = instructions(_dump(kernel, "-sass"))
        miscompiled = products_with_unset_descriptors(code) + writes_to_running_operands(code)
        findings = miscompiled, _spills_beside_products(code)
    return Compiled(kernel.name, kernel.metadata.shared, registers, stack, *findings)


def _dump(kernel, option):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, text=True, capture_output=True, check=True).stdout


def _spills_beside_products(code):
    """Loads and stores of local memory in the innermost loop around any product."""
    jumps = [(branch_target(operands), at) for at, _, name, operands in code if name[:3] == "BRA"]
    loops = sorted((range(start, end) for start, end in jumps), key=len)
    products = [at for at, _, name, _ in code if name.startswith(("HMMA", "HGMMA"))]
    innermost = {next((loop for loop in loops if at in loop), range(0)) for at in products}
    return sum(name.startswith(("LDL", "STL")) and any(at in loop for loop in innermost) for at, _, name, _ in code)
