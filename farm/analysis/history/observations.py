"""Reduces result files, one at a time, to a few numbers for each row, so that a year of them fits in memory."""

import datetime
import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from farm.analysis.regression.kernels import Kernels, kernels_of
from farm.records import RETRIED
from farm.results.columns import Row
from farm.results.reading import ResultFile, parameter_order, rows_of

Value = TypeVar("Value")

CASE = ("case_id", "benchmark", "provider", "mode", "variant", "config", "params", "gpu_name", "gpu_model")
_CONTEXT = (
    *("status", "detail", "checked", "git_commit", "source", "source_hash", "gpu_uuid", "timer", "cache"),
    *(f"{name}_version" for name in ("driver", "cuda", "torch", "triton", "python", "farm")),
)
COLUMNS = (*CASE, *_CONTEXT, "run_id", "median_us", "started_at", "worker", "kernels", "reused_from")

_KERNEL_FACTS = ("name", "launches", "registers", "shared_memory_bytes")
_POINT = np.dtype([("case", "i4"), ("run", "i4"), ("context", "i4"), ("kernels", "i4"), ("us", "f8"), ("role", "i1")])


class Role(enum.IntEnum):
    """What a row says of its case."""

    EVIDENCE = 0  # a worker ran it in this very run
    LAPSE = 1  # it was skipped, or it failed on no worker, and so on no known GPU
    COPY = 2  # of an earlier run's row
    UNFINISHED = 3


@dataclass(frozen=True)
class Run:
    id: str  # the file's path, if its rows have none
    file: Path
    started_at: datetime.datetime | None
    name: str  # these three are the file's metadata
    matrix: str
    overrides: str
    commit: str | None = None  # that most of its rows name. It may end in -dirty
    subject: str | None = None  # of that commit


@dataclass(frozen=True)
class Observations:
    """`points` has an entry for each row: its time, its role, and its place in each of the lists."""

    points: NDArray[np.void]
    cases: list[Row]
    runs: list[Run]
    contexts: list[Row]
    kernels: list[Kernels]
    order: list[str]  # of the parameters
    chosen: Sequence[int] | None = None  # the cases to follow. The others still show which runs there were

    def only(self, cases: Sequence[int]) -> "Observations":
        return replace(self, chosen=cases)

    def points_where(self, mask: NDArray[np.bool_]) -> NDArray[np.void]:
        """A year's points are slow to copy, and most masks keep them all."""
        return self.points if mask.all() else self.points[mask]

    def distinct(self, column: str) -> list[str]:
        """The values of a column of the contexts, such as `git_commit`."""
        return list(dict.fromkeys(filter(None, (context[column] for context in self.contexts))))


def observe(files: Iterable[ResultFile]) -> Observations:
    """The files need only `COLUMNS`, and none is kept."""
    cases = _Numbering(lambda table: rows_of(table, CASE))
    contexts = _Numbering(lambda table: rows_of(table, _CONTEXT))
    kernels = _Numbering(kernels_of)
    runs: dict[str, tuple[int, Run]] = {}
    chunks, order = [np.empty(0, _POINT)], list[str]()
    for file in files:
        order = list(dict.fromkeys([*parameter_order([file.table]), *order]))
        present = set(file.table.column_names)
        if not len(table := file.table.select([name for name in COLUMNS if name in present])):
            continue
        points = np.empty(len(table), _POINT)
        points["role"] = _roles(table)
        identity = CASE if table["case_id"].null_count else ("case_id", "gpu_name")
        points["case"] = cases.number(table, _joined([table[name] for name in identity]))
        points["context"] = contexts.number(table, _joined([table[name].cast(pa.string()) for name in _CONTEXT]))
        points["kernels"] = kernels.number(table, _spelled_kernels(table))
        points["run"] = _number_runs(file, table, points["role"] <= Role.LAPSE, runs)
        points["us"] = table["median_us"].to_numpy()
        chunks.append(points)
    found = [run for _, run in runs.values()]
    return Observations(np.concatenate(chunks), cases.values, found, contexts.values, kernels.values, order)


class _Numbering(Generic[Value]):
    """Numbers the distinct values of all files. Only a row with a new key becomes a Python object."""

    def __init__(self, convert: Callable[[pa.Table], list[Value]]) -> None:
        self.values: list[Value] = []
        self._convert, self._numbers = convert, dict[str, int]()
        self._last_keys, self._last_numbers = pa.array([], pa.string()), np.empty(0, np.int32)

    def number(self, table: pa.Table, keys: pa.Array) -> NDArray[np.int32]:
        if not keys.equals(self._last_keys):  # one night's cases are mostly the last one's
            self._last_keys, self._last_numbers = keys, self._look_up(table, keys)
        return self._last_numbers

    def _look_up(self, table: pa.Table, keys: pa.Array) -> NDArray[np.int32]:
        encoded = keys.dictionary_encode(null_encoding="encode")
        indices, known = encoded.indices.to_numpy(), len(self._numbers)
        distinct = encoded.dictionary.to_pylist()
        numbers = np.array([self._numbers.setdefault(key, len(self._numbers)) for key in distinct], np.int32)
        if len(self._numbers) > known:
            first_rows = np.unique(indices, return_index=True)[1]
            self.values += self._convert(table.take(first_rows[numbers >= known]))
        return numbers[indices]


def _roles(table: pa.Table) -> NDArray[np.int8]:
    def has_status(*statuses: str) -> NDArray[np.bool_]:
        return pc.is_in(table["status"], pa.array(statuses)).to_numpy()

    roles = np.full(len(table), Role.LAPSE, np.int8)
    roles[has_status("ok", "untimed") | (has_status(*RETRIED) & pc.is_valid(table["worker"]).to_numpy())] = (
        Role.EVIDENCE
    )
    roles[has_status("pending", "cancelled")] = Role.UNFINISHED
    if "reused_from" in table.column_names:
        roles[~pc.is_null(table["reused_from"], nan_is_null=True).to_numpy()] = Role.COPY
    return roles


def _joined(columns: Sequence[Any]) -> pa.Array:
    keys = pc.binary_join_element_wise(*columns, "\0", null_handling="replace")
    return keys.combine_chunks() if isinstance(keys, pa.ChunkedArray) else keys


def _spelled_kernels(table: pa.Table) -> pa.Array:
    lists = table["kernels"].combine_chunks()
    each = _joined([pc.struct_field(lists.values, name).cast(pa.string()) for name in _KERNEL_FACTS])
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets, each), "\0")


def _number_runs(
    file: ResultFile, table: pa.Table, is_own: NDArray[np.bool_], runs: dict[str, tuple[int, Run]]
) -> NDArray[np.int32]:
    """Adds the file's runs to `runs`, each with its number."""
    encoded = table["run_id"].combine_chunks().dictionary_encode(null_encoding="encode")
    indices, numbers = encoded.indices.to_numpy(), []
    for index, given in enumerate(encoded.dictionary.to_pylist()):
        started_at = pc.min(table["started_at"].take(np.flatnonzero((indices == index) & is_own))).as_py()
        run = Run(given or str(file.path), file.path, started_at, *map(file.metadata, ("name", "matrix", "overrides")))
        number, known = runs.setdefault(run.id, (len(runs), run))
        if started_at and not known.started_at:  # an earlier file had it while all was pending
            runs[run.id] = number, run
        numbers.append(number)
    return np.array(numbers, np.int32)[indices]
