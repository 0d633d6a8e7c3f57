"""The text of a captured matrix."""

import glob
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from farm.adapters.modules import CODE_SUFFIXES
from farm.capture.journal import Entry, Operator
from farm.capture.operators_file import OperatorsFile
from farm.sources.bundle import MAX_BUNDLE_BYTES
from farm.sources.discovery import needed_files
from farm.text.escaping import plain

FIRST_LINE = "# Written by `farm capture`."


def line_of(entry: Entry, calls: int) -> str:
    settings = "".join(f", {name} = {json.dumps(value)}" for name, value in entry.settings)
    return f"    {{ calls = {calls}, args = {_quoted(entry.args)}{settings} }},"


def matrix_text(cases: Mapping[Entry, int], operators: OperatorsFile, remarks: Sequence[str]) -> str:
    by_operator: dict[Operator, list[str]] = {}
    for entry, calls in cases.items():
        by_operator.setdefault(entry.operator, []).append(line_of(entry, calls))
    lines = [f"{FIRST_LINE} Add providers in {plain(operators.path.name)}."]
    lines += [f"# {plain(remark)}" for remark in remarks]
    if sources := sorted({operators.relative(file) for one in by_operator for file in _files_of(one)}):
        lines += ["", "sources = [", *(f"    {_quoted(glob.escape(source))}," for source in sources), "]"]
    for operator, name in operators.names_of(sorted(by_operator, key=lambda one: one.name)).items():
        benchmark = _quoted(f"{operators.path.name}:{name}")
        lines += ["", "[[bench]]", f"benchmark = {benchmark}", 'weight = "calls"', "include = ["]
        lines += [*by_operator[operator], "]"]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _files_of(operator: Operator) -> set[Path]:
    """What a worker needs to import its module. A package that is too large to travel must be installed there."""
    if not (operator.folder and operator.module):
        return set()
    path = Path(operator.folder, *operator.module.split("."))
    entry = next((one for one in (path / "__init__.py", path.with_suffix(".py")) if one.is_file()), None)
    files = needed_files(entry, Path(operator.folder)) if entry else set()
    # A program's strings name its data and its checkpoints, which are no part of an operator.
    files = {file for file in files if file.suffix in CODE_SUFFIXES}
    return files if sum(file.stat().st_size for file in files) < MAX_BUNDLE_BYTES / 2 else set()
