"""Finds Hopper products whose shared-memory descriptor is not set on every path that reaches them.

The ptxas of Triton 3.6 can set one in a branch and use it in the other, which reads the wrong memory.
A descriptor's upper word is one of a few constants, so this follows which uniform registers hold one.
It misses a stale descriptor whose upper word is right.
"""

import re

from machine_code import successors

_UPPER_WORD = re.compile(r"0x(40000040|80000020|c0000010)\b|-0x(7fffffe0|3ffffff0)\b|0x(7fffffdf|3fffffef)\b")


def products_with_unset_descriptors(code):
    following = successors(code)
    holding = {0: frozenset()}  # before each instruction
    queue = [0]
    while queue:
        index = queue.pop()
        _, _, name, operands = code[index]
        after = _after(name, operands, holding[index])
        for successor in following[index]:
            merged = holding.get(successor, after) & after
            if holding.get(successor) != merged:
                holding[successor] = merged
                queue.append(successor)
    products = [(index, code[index]) for index in sorted(holding) if code[index][2].startswith("HGMMA")]
    return [hex(at) for index, (at, _, _, operands) in products if _registers(operands)[0] + 3 not in holding[index]]


def _registers(operands):
    return [int(number) for number in re.findall(r"UR(\d+)", operands)]


def _after(name, operands, holding):
    if not re.match(r"\s*(P\w+, )?UR\d", operands):
        return holding
    target, *sources = _registers(operands)
    upper = 1 if ".64" in name else 0
    # What comes back from an ordinary register is not followed, and is taken on trust.
    is_word = "R2UR" in name or _UPPER_WORD.search(operands) or any(one + upper in holding for one in sources)
    return holding - {target, target + upper} | ({target + upper} if is_word else set())
