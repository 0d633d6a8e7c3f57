"""Finds writes to registers that a running Hopper product may still be reading as its left operand.

Triton 3.6 lets such products run on into the next turn of a pipelined loop, and ptxas does not wait for them.
"""

import re

from machine_code import successors

_MOST_RUNNING = 8


def writes_to_running_operands(code):
    following = successors(code)
    found, seen = set(), set()
    queue = [(0, (frozenset(),))]  # the registers of each running group of products; the last is still open
    while queue:
        index, groups = state = queue.pop()
        if state in seen:
            continue
        seen.add(state)
        at, _, name, text = code[index]
        operands = [one.strip() for one in text.split(",")]
        if name.startswith("HGMMA"):
            groups = (*groups[:-1], groups[-1] | _registers(operands[1], 4))
            groups = (*groups[-_MOST_RUNNING:], frozenset()) if "gsb0" in operands else groups
        elif name.startswith("WARPGROUP.DEPBAR"):
            groups = groups[-1 - int(operands[1], 16) :]
        elif not name.startswith(("ST", "RED")) and any(_registers(operands[0], 1) & group for group in groups):
            found.add(hex(at))
        queue += [(successor, groups) for successor in following[index]]
    return sorted(found)


def _registers(operand, count):
    first = re.fullmatch(r"R(\d+)", operand)
    return frozenset(range(int(first[1]), int(first[1]) + count) if first else ())
