"""What `patch` did."""

import re
from collections import defaultdict
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Report:
    changed: dict[str, str]  # from a module's name to its kind
    left: dict[str, str]  # from a module's name to the reason
    waiting: list[str]  # changed, but they run as before while their weights have this device or dtype

    def __repr__(self) -> str:
        lines = [f"Changed {kind}: {_listed(names)}" for kind, names in _by_value(self.changed).items()]
        lines += [f"Left {_listed(names)}: {reason}" for reason, names in _by_value(self.left).items()]
        if self.waiting:
            lines.append(f"Running as before, until they are on a GPU in fp16, bf16 or fp32: {_listed(self.waiting)}")
        return "\n".join(lines) or "Changed nothing: the model has no layer of a kind that was looked for"


def _by_value(values: dict[str, str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, value in values.items():
        names[value].append(name)
    return names


def _listed(names: list[str]) -> str:
    """Names that differ only in their layer's number are given once."""
    groups = _by_value({name: re.sub(r"\b\d+\b", "*", name) for name in names})
    parts = [f"{pattern} ({len(own)})" if own[1:] else own[0] or "the model itself" for pattern, own in groups.items()]
    return ", ".join(parts)
