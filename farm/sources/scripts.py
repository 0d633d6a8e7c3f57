"""Finds the scripts in a folder, and tells by their code what they time with."""

import ast
import functools
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from farm.adapters.modules import LOADED_FIRST
from farm.sources import git
from farm.sources.discovery import (
    files_under,
    imported_modules,
    mentions,
    nodes_of,
)
from farm.sources.packages import import_roots

PLOTS = "perf_report"

# In place of the names in a file: it may time anything, and running it says what is wrong.
_NO_PYTHON = "<syntax error>"
_TIMERS = {"do_bench", "do_bench_cudagraph", "blocked_autorange", "adaptive_autorange"}
_NOT_SCRIPTS = re.compile(r"_.*|test_.*|conftest|setup")
_MAY_BE_A_HARNESS = re.compile("bench|perf|tim|harness|util|test")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign, ast.Try)


def times_nothing(what: object) -> str:
    return (
        f"{what} times nothing that farm knows: it calls neither Triton's do_bench or do_bench_cudagraph, nor torch's "
        "Timer. Name the function that it times with, as in --timed-by MODULE:FUNCTION."
    )


def scripts_in(folder: Path) -> list[Path]:
    """At any depth: the files that do something when they are run, but for modules that the others import."""
    files = sorted(file for file in files_under(folder) if file.suffix == ".py")
    imported = {(file.parent, name) for file in files for name in mentions(file)[0]}
    return [
        file
        for file in files
        if not _NOT_SCRIPTS.fullmatch(file.stem)
        and (_has_main_guard(file) or ((file.parent, file.stem) not in imported and _does_something(file)))
    ]


def timers_of(scripts: Sequence[Path], timed_by: Sequence[str], top: Path | None = None) -> dict[Path, set[str]]:
    """For each script, the names by which it may time, in its own code or in the harness that it imports."""
    wanted = {PLOTS, _NO_PYTHON, *_TIMERS, *(reference.rpartition(":")[2] for reference in timed_by)}
    top_of, roots_of = functools.cache(git.top_of), functools.cache(import_roots)

    @functools.cache
    def imported_by(file: Path, folder: Path) -> list[tuple[str, Path]]:
        homes = (folder, *folder.parents[:2], *filter(None, [top or top_of(folder)]))
        return [(module, one) for module in _names_in(file)[1] for one in _files_of(module, file, homes, roots_of)]

    def timers(script: Path) -> set[str]:
        found, seen, queue = set[str](), {script}, [script]
        while queue:
            names, modules = _names_in(file := queue.pop())
            found |= names & wanted
            found |= names & {"Timer"} if any("torch.utils.benchmark" in one for one in modules) else set()
            for module, other in (one for one in imported_by(file, script.parent) if one[1] not in seen):
                seen.add(other)
                # Following every import would read whole libraries, whose autotuners time things too.
                if other.is_relative_to(script.parent) or _MAY_BE_A_HARNESS.search(module):
                    queue.append(other)
                else:
                    found |= _names_in(other)[0] & (wanted - {PLOTS})
        return found

    return {script: timers(script) for script in scripts}


def timers_at(rev: str, folder: Path, timed_by: Sequence[str]) -> dict[Path, set[str]]:
    """The scripts in a folder that timed something at this revision, by their paths in the working tree."""
    top = Path(git.run(folder, "rev-parse", "--show-toplevel", problem=f"{folder} is not in a git repository"))
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        tree = Path(scratch, "tree").resolve()
        git.check_out(top, git.commit_of(top, rev), tree)
        found = timers_of(scripts_in(tree / folder.relative_to(top)), timed_by, tree)
    return {top / script.relative_to(tree): names for script, names in found.items() if names - {_NO_PYTHON}}


def defines_plots(script: Path) -> bool:
    return PLOTS in _names_in(script)[0]


def _statements(file: Path) -> list[ast.stmt]:
    return next((node.body for node in nodes_of(file) if isinstance(node, ast.Module)), [])


def _has_main_guard(file: Path) -> bool:
    return any(isinstance(one, ast.If) and "__main__" in ast.unparse(one.test) for one in _statements(file))


def _does_something(file: Path) -> bool:
    code = [one for one in _statements(file) if not isinstance(getattr(one, "value", None), ast.Constant)]
    values = (one for one in code if isinstance(one, ast.Assign))
    is_timing = any(
        getattr(node, "attr", getattr(node, "id", "")) in _TIMERS for one in values for node in ast.walk(one)
    )
    may_time = is_timing or defines_plots(file) or _NO_PYTHON in _names_in(file)[0]
    return may_time or any(not isinstance(one, _DEFINITIONS) for one in code)


def _names_in(file: Path) -> tuple[frozenset[str], tuple[str, ...]]:
    """The names that a file uses, and whatever it imports, of which some are modules."""
    return _read_names(file, file.stat().st_mtime_ns)


@functools.lru_cache(1024)
def _read_names(file: Path, _version: int) -> tuple[frozenset[str], tuple[str, ...]]:
    nodes = nodes_of(file)
    names = set() if nodes else {_NO_PYTHON}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            names.add(node.id if isinstance(node, ast.Name) else node.attr)
        elif isinstance(node, ast.ImportFrom):
            names.update(alias.name for alias in node.names)
    return frozenset(names), tuple(imported_modules(nodes))


def _files_of(
    module: str, importer: Path, homes: Sequence[Path], roots_of: Callable[[str], list[Path]]
) -> Iterator[Path]:
    """Without importing anything."""
    parts = module.lstrip(".").split(".")
    if level := len(module) - len(module.lstrip(".")):
        homes = importer.parents[level - 1 : level]
    elif parts[0] in LOADED_FIRST or parts[0] in sys.stdlib_module_names:
        return
    else:
        homes = [*homes, *roots_of(parts[0])]
    for home in homes:
        path = home.joinpath(*parts)
        yield from (file for file in (Path(f"{path}.py"), path / "__init__.py") if file.is_file())
