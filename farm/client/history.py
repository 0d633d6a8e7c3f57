"""Reads the history of result files, with what the git repository knows of their commits."""

import datetime
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
import pyarrow as pa

from farm.analysis.history.events import Event
from farm.analysis.history.observations import CASE, COLUMNS, Observations, Run, observe
from farm.analysis.history.series import clean
from farm.analysis.history.timeline import THRESHOLD, History, history_of
from farm.errors import BadInput
from farm.matrix.text import ALL
from farm.results.reading import ResultFile, each_file
from farm.results.selection import Selection, select
from farm.sources import commits, git
from farm.sources.builtins import builtin_matrices
from farm.text.ages import seconds_of
from farm.text.words import as_argument

_HASH = re.compile("[0-9a-f]{7,}")  # one may end in d
_LONGEST_AGE_S = 4e9  # a date can hold it
_CASES_TO_BISECT = 3


class Repository:
    """The one that the runs were measured in, as far as this host has it: here, or where their benchmarks were."""

    def __init__(self, observed: Observations) -> None:
        self.top: Path | None = None
        self.log: dict[str, str] = {}
        hashes = list(map(clean, observed.distinct("git_commit")))
        sources = (Path(source.rpartition(":")[0]).parent for source in observed.distinct("source"))
        folders = dict.fromkeys([Path.cwd(), *filter(Path.is_absolute, sources)]) if hashes else {}
        for top in dict.fromkeys(filter(None, map(git.top_of, filter(os.path.isdir, folders)))):
            if log := commits.log_of(top, hashes):
                self.top, self.log = top, log
                break

    def bisect_command(self, history: History, event: Event) -> str | None:
        """None if the event does not lie between two commits, or is of a kind that bisect does not look for."""
        if event.kind in ("unchecked", "missing", "removed"):
            return None
        lead = event.lead
        old, new = (clean(commit or "") for commit in (lead.before_commit, lead.after_commit))
        if not old or not new or old == new or lead.series.case["variant"] not in (None, "base", "new"):
            return None
        run = history.runs[lead.after_run]
        words = ["farm", "bisect", self._matrix_of(run, lead.series.context(lead.after)["source"]), old[:12], new[:12]]
        with suppress(msgspec.DecodeError):
            words += [word for one in msgspec.json.decode(run.overrides, type=list[str]) for word in ("--set", one)]
        alike = (one for one in event.changes if one.after_run == lead.after_run or one.is_gradual)
        if ids := [one.series.case["case_id"] for one in alike if one.series.case["case_id"]]:
            words += ["--case", ",".join(ids[:_CASES_TO_BISECT])]
        if any(series.gpu != event.gpu for series in history.series):
            words += ["--gpu-model", event.gpu]
        if event.ratio and history.threshold < THRESHOLD:
            words += ["--threshold", f"{history.threshold * 50:g}%"]
        return shlex.join(words + ["--better"] * (event.kind in ("faster", "fixed")))

    def _matrix_of(self, run: Run, source: str | None) -> str:
        """A result file has its matrix's text and name, but not its path."""
        script = Path((source or "").rpartition(":")[0])
        found = [path for path, (text, _) in self._matrices.items() if text == run.matrix]
        found += [script] if script.stem == run.name and "perf_report" in run.matrix else []
        found += [path for path, (_, name) in self._matrices.items() if name == run.name]
        if found:
            return as_argument(os.path.relpath(found[0]))
        return run.name if run.name in self._builtins else "MATRIX"

    @cached_property
    def _builtins(self) -> list[str]:
        return [ALL, *builtin_matrices()]

    @cached_property
    def _matrices(self) -> dict[Path, tuple[str, object]]:
        """The text and the name of each."""
        found = {}
        tracked = sorted(path for path in git.tracked(self.top) if path.suffix == ".toml") if self.top else []
        for path in (*sorted(Path.cwd().glob("*.toml")), *tracked):
            with suppress(OSError, ValueError):
                text = path.read_bytes().decode("utf-8-sig")
                if "bench" in (table := tomllib.loads(text)):
                    found[path] = text, table.get("name", path.stem)
        return found


def history_in(files: Iterable[ResultFile], threshold: float = THRESHOLD) -> History:
    """Of files that are open already."""
    observed = observe(files)
    return history_of(observed, threshold, Repository(observed).log)


def read_history(
    paths: Sequence[Path],
    selection: Selection,
    threshold: float,
    since: str | None,
    notify: Callable[[str], None],
    accept_removed: bool = False,
) -> tuple[History, Repository]:
    """Only one file is in memory at a time."""
    observed = _selected(observe(each_file(paths, COLUMNS)), selection)
    repository = Repository(observed)
    history = history_of(observed, threshold, repository.log, accept_removed)
    if all(len(series.runs) < 2 for series in history.series):
        notify("No case was measured in more than one of these runs, so there is nothing to follow yet.")
    if since is None:
        return history, repository
    if not (recent := _runs_since(since.strip(), history, repository)):
        notify(f"No run is within --since {since}.")
    return history.within(recent), repository


def _selected(observed: Observations, selection: Selection) -> Observations:
    if not observed.cases or not (selection.where or any(selection.names.values())):
        return observed
    cases = pa.Table.from_pylist(observed.cases, pa.schema(dict.fromkeys(CASE, pa.string())))
    numbered = ResultFile(Path(), cases.append_column("number", pa.array(range(len(cases)))))
    return observed.only(select([numbered], selection)[0].table["number"].to_pylist())


def _runs_since(since: str, history: History, repository: Repository) -> set[int]:
    """From an age or a date on, or after a run or a commit."""
    runs = history.runs
    named = [place for place, run in enumerate(runs) if since == run.id]
    named += [place for place, run in enumerate(runs) if len(since) >= 7 and (run.commit or "").startswith(since)]
    if named:
        return set(range(max(named) + 1, len(runs)))
    if (seconds := seconds_of(since)) is not None and not _HASH.fullmatch(since):
        age = datetime.timedelta(seconds=min(seconds, _LONGEST_AGE_S))
        return history.runs_since(datetime.datetime.now(datetime.UTC) - age)
    with suppress(ValueError):
        moment = datetime.datetime.fromisoformat(since)
        return history.runs_since(moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC))
    if repository.top:
        with suppress(BadInput):
            earlier = commits.log_of(repository.top, [git.commit_of(repository.top, since)])
            last = max((place for place, run in enumerate(runs) if clean(run.commit or "") in earlier), default=-1)
            return set(range(last + 1, len(runs)))
    raise BadInput(f"--since {since!r}: write an age such as 7d, a date such as 2026-01-31, a run's id or a commit")
