"""Which runs a report has tables for, and the history of them all if there are many."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.history.observations import CASE
from farm.analysis.history.timeline import THRESHOLD, History
from farm.client.history import read_history
from farm.errors import BadInput
from farm.render.history import Commands
from farm.results.reading import ResultFile, distinct, each_file, read_files, values_of
from farm.results.selection import Selection, select

_FEWEST_FOR_TRENDS = 3  # runs of one case that has a time
_MOST_WITH_TABLES = 5


@dataclass(frozen=True)
class Runs:
    files: list[ResultFile]
    history: History | None = None
    commands: Commands = lambda event: None
    is_latest_only: bool = False


def read_runs(paths: Sequence[Path], selection: Selection) -> Runs:
    """Of a long history, only the files that get tables are held in memory."""
    unread = each_file(paths)
    first = list(itertools.islice(unread, _FEWEST_FOR_TRENDS))
    history, longest = None, 0
    if max(len(first), len(distinct(first, "run_id"))) >= _FEWEST_FOR_TRENDS:
        # It refuses runs that share no case. A bad file or filter is met again below.
        with suppress(BadInput):
            history, repository = read_history(paths, selection, THRESHOLD, None, lambda words: None)
            longest = max((series.measured for series in history.series if len(series.timed)), default=0)
    if history is None or longest < _FEWEST_FOR_TRENDS:
        return Runs(select([*first, *unread], selection))
    commands = partial(repository.bisect_command, history)
    if longest <= _MOST_WITH_TABLES:
        return Runs(select([*first, *unread], selection), history, commands)
    # A filter may name what only earlier runs have.
    cases = pa.Table.from_pylist([one.case for one in history.series], pa.schema(dict.fromkeys(CASE, pa.string())))
    *files, _ = select([*_latest(history), ResultFile(Path(), cases)], selection)
    return Runs([file for file in files if len(file.table)], history, commands, True)


def _latest(history: History) -> list[ResultFile]:
    """Each benchmark's last run, on each GPU model and under each `--set`. A run that reused its rows counts."""
    ending: dict[int, set[tuple[str, str | None]]] = defaultdict(set)
    for series in history.series:
        ending[int(series.runs[series.measured - 1])].add((series.case["benchmark"], series.case["gpu_name"]))
    shown: dict[tuple[str, str], set[tuple[str, str | None]]] = defaultdict(set)
    files: list[ResultFile] = []
    for place in sorted(ending, reverse=True):
        run = history.runs[place]
        covered = shown[run.name, run.overrides]
        if not (needed := ending[place] - covered):
            continue
        (file,) = read_files([run.file])
        table = file.table.filter(pc.equal(file.table["run_id"].fill_null(str(run.file)), run.id))
        stale = {benchmark for benchmark, _ in covered} - {benchmark for benchmark, _ in needed}
        table = table.filter(pc.invert(pc.is_in(table["benchmark"], pa.array(stale, pa.string()))))
        covered.update(zip(values_of(table, "benchmark"), values_of(table, "gpu_name"), strict=True))
        files.append(replace(file, table=table))
    return files
