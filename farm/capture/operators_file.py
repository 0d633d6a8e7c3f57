"""The Python file beside a captured matrix. Users add providers to it, so it only ever grows."""

import ast
import builtins
import json
import keyword
import os
import re
from collections.abc import Iterable
from pathlib import Path

from farm.capture.journal import Operator
from farm.errors import BadInput

_HEAD = '''"""The operators of a matrix that `farm capture` wrote. A later capture only adds to this file.

A provider takes the arguments that stand above its operator:

    @mm.provider("mine")
    def my_mm(self, mat2):
        return self @ mat2
"""

from pathlib import Path

import farm

HERE = Path(__file__).parent
'''


class OperatorsFile:
    def __init__(self, matrix: Path) -> None:
        # Not `model.py` for model.toml, which may well be the model.
        self.path = matrix.with_name(re.sub(r"\W", "_", matrix.stem) + "_operators.py")
        self.text = self.path.read_text() if self.path.exists() else _HEAD
        try:
            tree = ast.parse(self.text)
        except (SyntaxError, ValueError) as error:
            raise BadInput(f"cannot add to {self.path}: {error}") from None
        assignments = [one for one in tree.body if isinstance(one, ast.Assign) and isinstance(one.targets[0], ast.Name)]
        self._names = {ast.unparse(one.value): ast.unparse(one.targets[0]) for one in assignments}
        self._taken = {getattr(node, "id", None) or getattr(node, "name", None) for node in ast.walk(tree)}
        if not {"HERE", "farm"} <= self._taken:
            raise BadInput(f"{self.path} is not a file that `farm capture` wrote; name the matrix otherwise")

    def names_of(self, operators: Iterable[Operator]) -> dict[Operator, str]:
        """Each one's benchmark. Those that the file lacks are added to `text`."""
        names = {}
        for operator in operators:
            definition = self._definition(operator)
            if (key := ast.unparse(ast.parse(definition))) not in self._names:
                self._names[key] = name = self._new_name(operator)
                self.text = f"{self.text.rstrip()}\n\n# {operator.signature}\n{name} = {definition}\n"
            names[operator] = self._names[key]
        return names

    def relative(self, path: str | Path) -> str:
        return os.path.relpath(path, self.path.resolve().parent)

    def _definition(self, operator: Operator) -> str:
        words = [json.dumps(operator.name), *([f"module={json.dumps(operator.module)}"] if operator.module else [])]
        if operator.folder:
            folder = self.relative(operator.folder)
            words.append("folder=HERE" + ("" if folder == "." else f" / {json.dumps(folder, ensure_ascii=False)}"))
        words += ["script=True"] * operator.is_script
        return f"farm.{'triton_kernel' if operator.is_triton else 'operator'}({', '.join(words)})"

    def _new_name(self, operator: Operator) -> str:
        name = operator.name.removeprefix("aten.").removesuffix(".Tensor").replace("_.", "__").replace(".", "_")
        if hasattr(builtins, name) or keyword.iskeyword(name):  # providers in the file need Python's own `sum`
            name = f"aten_{name}"
        candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, len(self._taken) + 2))
        self._taken.add(chosen := next(one for one in candidates if one not in self._taken))
        return chosen
