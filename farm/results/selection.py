"""The filters of `show`, `report`, `compare` and `best`."""

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from farm.dtypes import is_dtype_name
from farm.errors import BadInput, unknown
from farm.matrix.text import Place
from farm.matrix.where import Where
from farm.parameters import Parameter
from farm.records import parsed
from farm.results.reading import ResultFile, distinct, read_files, values_of

_SEEN_BY_WHERE = ("params", "config", "provider", "mode")


@dataclass(frozen=True)
class Selection:
    names: dict[str, Sequence[str]]  # by column; each is a name, or several with commas between them
    where: str | None = None


def read_selected(sides: Sequence[Sequence[Path]], selection: Selection) -> list[list[ResultFile]]:
    """The files of each side, filtered together."""
    opened = [read_files(paths) for paths in sides]
    selected = iter(select([file for side in opened for file in side], selection))
    return [[next(selected) for _ in side] for side in opened]


def select(files: Sequence[ResultFile], selection: Selection) -> list[ResultFile]:
    """A name has to be in one of the files, and may be absent from the others."""
    wanted = {column: _resolve(files, column, typed) for column, typed in selection.names.items() if typed}
    accepts = _compile(selection.where, files) if selection.where else None
    selected = []
    for file in files:
        table = file.table
        for column, names in wanted.items():
            table = _keep(table, [name in names for name in values_of(table, column)])
        if accepts:
            table = _keep(table, list(map(accepts, *(values_of(table, c) for c in _SEEN_BY_WHERE))))
        selected.append(file if table is file.table else replace(file, table=table, unfiltered=file.table))
    if not any(len(file.table) for file in selected):
        raise BadInput("no row passes the filters" if wanted or accepts else "there are no rows")
    return selected


def _keep(table: pa.Table, mask: list[bool]) -> pa.Table:
    return table.filter(pa.array(mask, pa.bool_()))


def _resolve(files: Sequence[ResultFile], column: str, typed: Sequence[str]) -> set[str]:
    present = distinct(files, column)
    names = [name for text in typed for name in ([text] if text in present else text.split(","))]
    for name in names:
        if name not in present:
            raise BadInput(unknown(column, name, present))
    return set(names)


def _compile(text: str, files: Sequence[ResultFile]) -> Callable[[str, str | None, str, str], bool]:
    points = {params: parsed(params) for column in ("params", "config") for params in distinct(files, column)}
    spellings: dict[str, set[str]] = {}
    for point in points.values():
        for name, value in point.items():
            spellings.setdefault(name, set()).update([] if value is None else [str(value)])
    parameters = {
        name: Parameter(name, "dtype" if values and all(map(is_dtype_name, values)) else "any", optional=True)
        for name, values in spellings.items()
    }
    text = " ".join(text.split("\n")).strip()
    where = Where(text, Place(Path("--where"), "")).bind(parameters, distinct(files, "provider"))
    needed = _parameters_in(text) & set(parameters)

    @functools.cache
    def decide(params: str, config: str | None, *case: str) -> bool:
        values = points[params] | points.get(config or "", {})
        return needed <= values.keys() and where(values, *case)

    return decide if where.sees_case else lambda params, config, provider, mode: decide(params, config)


def _parameters_in(text: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(text, mode="eval")))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    bare = {node.id for node in nodes if isinstance(node, ast.Name) and node not in functions} - {"provider", "mode"}
    return bare | {node.attr for node in nodes if isinstance(node, ast.Attribute)}
