"""Python source with no branches, and the function that it makes. Variables are t0, t1, …, and constants c0, c1, …."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_VARIABLE = re.compile(r"\bt\d+\b")


class _Line(NamedTuple):
    targets: Sequence[str]
    text: str
    has_effects: bool


class Script:
    def __init__(self, inputs: int) -> None:
        self._variables = 0
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}  # of the constants, by identity
        self._lines: list[_Line] = []
        self.inputs = [self.variable() for _ in range(inputs)]

    def variable(self) -> str:
        self._variables += 1
        return f"t{self._variables - 1}"

    def constant(self, value: Any) -> str:
        if value is None or type(value) in (bool, int):
            return repr(value)
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self._constants[name] = value
        return name

    def add(self, text: str, targets: Sequence[str] = (), has_effects: bool = True) -> None:
        """A line without effects is left out unless a later one reads its targets."""
        self._lines.append(_Line(targets, text, has_effects))

    def function(self, name: str, opening: Sequence[str], returned: str) -> Callable[..., Any]:
        """Each variable is dropped after its last use, so that the next tensor can take its memory."""
        body, needed = [f"return {returned}"], {*self.inputs, *_VARIABLE.findall(returned)}
        for line in reversed(self._lines):
            if line.has_effects or not needed.isdisjoint(line.targets):
                if last_used := set(_VARIABLE.findall(line.text)) - needed:
                    body.append(f"del {', '.join(sorted(last_used))}")
                needed |= last_used
                body.append(line.text)
        source = "\n    ".join([f"def replay({', '.join(self.inputs)}):", *opening, *reversed(body)])
        exec(compile(source, f"<replay of {name}>", "exec"), self._constants)
        return self._constants.pop("replay")
