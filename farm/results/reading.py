"""Opens result files: old ones, and those that another program has filtered and saved again."""

import itertools
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from farm.errors import BadInput, unknown
from farm.records import parsed
from farm.results.columns import Row
from farm.results.parquet import COLUMN_TYPES, FILE_FORMAT

_NEVER_NULL = ("benchmark", "provider", "mode", "params", "status")
_REQUIRED = (*_NEVER_NULL, "median_us")
_MAGIC = b"PAR1"


@dataclass(frozen=True)
class ResultFile:
    path: Path
    table: pa.Table
    unfiltered: pa.Table | None = None  # where filters have left rows out of `table`

    def metadata(self, key: str) -> str:
        """Empty where the file has lost it, as it does in pandas."""
        return (self.table.schema.metadata or {}).get(f"farm.{key}".encode(), b"").decode(errors="replace")


def read_files(paths: Iterable[str | os.PathLike[str]]) -> list[ResultFile]:
    """Each file once. A folder stands for the `.parquet` files under it."""
    return list(each_file(paths))


def each_file(paths: Iterable[str | os.PathLike[str]], columns: Collection[str] | None = None) -> Iterator[ResultFile]:
    """As `read_files`, one at a time. With `columns`, the others are null, unless they are needed to check the file."""
    files = {file.resolve(): file for path in paths for file in _files_at(Path(path).expanduser())}
    return (ResultFile(file, _read(file, columns)) for file in files.values())


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    types: dict[str, set[pa.DataType]] = {}
    for field in (field for table in tables for field in table.schema):
        types.setdefault(field.name, set()).add(field.type)
    mixed = [name for name, found in types.items() if not _unify(found)]
    alike = [_as_json(table, mixed).replace_schema_metadata() for table in tables]
    return pa.concat_tables(alike, promote_options="permissive")


def rows_of(table: pa.Table, columns: Iterable[str]) -> list[Row]:
    names = list(dict.fromkeys(columns))
    rows = zip(*(values_of(table, name) for name in names), strict=True)
    return list(map(dict, map(zip, itertools.repeat(names), rows)))


def values_of(table: pa.Table, name: str) -> list[Any]:
    """A column as Python values. A column that is not there, and a number that is not finite, give None."""
    if name not in table.column_names or table[name].null_count == len(table):
        return [None] * len(table)
    column = table[name].combine_chunks()
    if pa.types.is_string(column.type):  # few are distinct, so each is converted once
        encoded = column.dictionary_encode(null_encoding="encode")
        words = encoded.dictionary.to_pylist()
        return [words[index] for index in encoded.indices.to_pylist()]
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, pa.nulls(len(column), column.type))
    return column.to_pylist()


def find_row(files: Sequence[ResultFile], named: Path, start: str) -> tuple[Row, ResultFile]:
    """The row whose `case_id` starts so, with its file. Of a folder's rows of one case, the last."""
    start = start.strip().lower()
    places = {one: (found, at) for found in files for at, one in enumerate(values_of(found.table, "case_id")) if one}
    matches = [one for one in places if start and one.startswith(start)]
    if len(matches) > 1:
        raise BadInput(f"{len(matches):,} cases of {named} start with {start!r}; give more of the id")
    if not matches:
        raise BadInput(f"{named}: {unknown('case', start, itertools.islice(places, 1000))}")
    found, at = places[matches[0]]
    return rows_of(found.table.slice(at, 1), found.table.column_names)[0], found


def distinct(files: Sequence[ResultFile], column: str) -> list[str]:
    return list(dict.fromkeys(name for file in files for name in file.table[column].drop_null().unique().to_pylist()))


def has_column(files: Sequence[ResultFile], column: str) -> bool:
    """Whether any row fills it."""
    return any(file.table[column].null_count < len(file.table) for file in files)


def finished_run_in(file: Path) -> str | None:
    """Its id, if the file holds one."""
    try:
        files = read_files([file])
    except BadInput:
        return None
    return None if "pending" in distinct(files, "status") else next(iter(distinct(files, "run_id")), None)


def parameter_order(tables: Iterable[pa.Table]) -> list[str]:
    """The parameters in the matrix's order, which the columns keep and the sorted `params` does not."""
    columns = (column for table in tables for column in table.column_names)
    names = [column.removeprefix("param_") for column in columns if column.startswith("param_")]
    return list(dict.fromkeys(spelling for name in names for spelling in (name, re.sub(r"_\d+$", "", name))))


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(file for file in path.rglob("*.parquet") if file.is_file()):
        return files
    raise BadInput(f"{path} holds no .parquet files")


def _read(path: Path, columns: Collection[str] | None) -> pa.Table:
    try:
        with path.open("rb") as file:
            start = file.read(len(_MAGIC))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if start != _MAGIC:
        what = "is not a Parquet file" if start else "is empty"
        raise BadInput(f"{path} {what}. Name a file that `farm run` or `farm collect` wrote.")
    try:
        with pq.ParquetFile(path) as file:
            _check_schema(path, file.schema_arrow)
            table = file.read(columns and list(dict.fromkeys([*_REQUIRED, "value", "value_label", *columns])))
        table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError):
        raise BadInput(
            f"{path} is cut short or damaged. Copy it again, or write it again with `farm collect FILE --run ID`."
        ) from None
    table = _conformed(path, table)
    _check_rows(path, table)
    return table


def _check_schema(path: Path, schema: pa.Schema) -> None:
    version = (schema.metadata or {}).get(b"farm.format", b"1").decode(errors="replace")
    if not version.isdecimal() or int(version) > FILE_FORMAT:
        raise BadInput(f"{path} has format {version!r}, and this farm reads up to {FILE_FORMAT}. Upgrade farm.")
    if missing := [name for name in _REQUIRED if name not in schema.names]:
        raise BadInput(f"{path} is not a farm result file: it lacks the columns {', '.join(missing)}")
    if len(set(schema.names)) < len(schema.names):
        raise BadInput(f"{path} is not a farm result file: two of its columns have one name")


def _conformed(path: Path, table: pa.Table) -> pa.Table:
    """With every column that farm writes, in the type that farm gives it."""
    columns = {name: table[name] for name in table.column_names if not name.startswith("__index_level_")}
    for name, column in columns.items():
        if pa.types.is_dictionary(column.type):
            column = columns[name] = column.cast(column.type.value_type)
        if pa.types.is_large_string(column.type):
            columns[name] = column.cast(pa.string())
    for name, wanted in COLUMN_TYPES.items():
        if name not in columns or columns[name].null_count == len(table):
            columns[name] = pa.nulls(len(table), wanted)
            continue
        try:
            columns[name] = columns[name].cast(wanted)
        except pa.ArrowException:
            raise BadInput(f"{path}: the column {name} holds {columns[name].type}, not {wanted}") from None
    metadata = {key: text for key, text in (table.schema.metadata or {}).items() if key.startswith(b"farm.")}
    return pa.Table.from_arrays(list(columns.values()), list(columns), metadata=metadata)


def _check_rows(path: Path, table: pa.Table) -> None:
    for name in _NEVER_NULL:
        if table[name].null_count:
            raise BadInput(f"{path}: some rows have no {name}")
    for name in ("params", "config"):
        for text in table[name].drop_null().unique().to_pylist():
            if not _is_json_object(text):
                raise BadInput(f"{path}: the column {name} holds {text[:80]!r}, which is not a JSON object")
    outcomes = zip(values_of(table, "status"), values_of(table, "median_us"), strict=True)
    timeless = [i for i, (status, median) in enumerate(outcomes) if status == "ok" and (median is None or median < 0)]
    if timeless:  # a script's row needs no time, and its value may be NaN
        medians, values, labels = (table[name].to_pylist() for name in ("median_us", "value", "value_label"))
        if any((medians[i] or 0) < 0 or (values[i] is None and labels[i] is None) for i in timeless):
            raise BadInput(f"{path}: some rows are ok, but have no time in median_us, and no value")


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(parsed(text), dict)
    except (ValueError, RecursionError):
        return False


def _unify(types: set[pa.DataType]) -> bool:
    try:
        pa.unify_schemas([pa.schema({"column": one}) for one in types], promote_options="permissive")
    except pa.ArrowException:
        return False
    return True


def _as_json(table: pa.Table, columns: list[str]) -> pa.Table:
    """A column whose type differs between files becomes JSON text, as it does within one file."""
    for index, name in enumerate(table.column_names):
        if name in columns:
            texts = [None if value is None else json.dumps(value, default=str) for value in table[name].to_pylist()]
            table = table.set_column(index, name, pa.array(texts, pa.string()))
    return table
