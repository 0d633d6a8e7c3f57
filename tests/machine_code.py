"""Reads the SASS that cuobjdump and nvdisasm print."""

import re
import subprocess
import tempfile

import triton

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@\S+\s+)?([A-Z0-9_.x]+)([^;]*);")


def instructions(sass):
    return [(int(at, 16), guard, name, operands) for at, guard, name, operands in _INSTRUCTION.findall(sass)]


def with_addresses_for_labels(sass):
    addresses = dict(re.findall(r"^(\.L\w+):(?=\s+(?:\S+:\s+)*/\*(\w+)\*/)", sass, re.MULTILINE))
    return re.sub(r"`\((\.L\w+)\)", lambda label: hex(int(addresses[label[1]], 16)), sass)


def branch_target(operands):
    return int(re.search(r"0x(\w+)", operands)[1], 16)


def successors(code):
    """For each instruction, the indices of those that may run next."""
    index_at = {at: index for index, (at, *_) in enumerate(code)}
    found = []
    for index, (_, guard, name, operands) in enumerate(code):
        is_branch = name.startswith("BRA")
        following = [index_at[branch_target(operands)]] if is_branch else []
        if index + 1 < len(code) and (guard or "," in operands or not (is_branch or name == "EXIT")):
            following.append(index + 1)
        found.append(following)
    return found


def dump(cubin, program, *options):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [getattr(triton.knobs.nvidia, program).path, *options, file.name]
        return subprocess.run(command, text=True, capture_output=True, check=True).stdout


def disassembled(cubin):
    return dump(cubin, "nvdisasm", "--print-code", "--no-dataflow")
