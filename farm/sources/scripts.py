"""Finds the scripts in a folder, tells by their code what they time with, and freezes them."""

import ast
import functools
import glob
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from farm.adapters.modules import LOADED_FIRST
from farm.records import SCRIPT, Invocation
from farm.sources import git
from farm.sources.discovery import (
    files_under,
    imported_modules,
    is_plain_path,
    mentions,
    nodes_of,
    strings_of,
    without_ignored_data,
)
from farm.sources.packages import import_roots
from farm.sources.resolve import Code, resolve

PLOTS = "perf_report"

# In place of the names in a file: it may time anything, and running it says what is wrong.
_NO_PYTHON = "<syntax error>"
_TIMERS = {"do_bench", "do_bench_cudagraph", "blocked_autorange", "adaptive_autorange"}
_JOINERS = ("join", "joinpath", "Path")
_NOT_SCRIPTS = re.compile(r"_.*|test_.*|conftest|setup")
_MOST_IN_A_FOLDER = 16 * 2**20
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


def freeze_scripts(
    scripts: Sequence[Path], directory: Path, arguments: Sequence[str], timed_by: Sequence[str], sources: Sequence[str]
) -> list[Code]:
    """Scripts of one folder share a bundle. It has the files that they or their arguments name by a relative path.

    A script that only another revision has must lie beside one that exists.
    """
    given = [part for text in arguments for part in (text, text.partition("=")[2]) if part]
    codes, in_folders = {}, {file for text in given for file in _in_small_folder(directory, text)}
    for folder in dict.fromkeys(script.parent for script in scripts):
        every = [script for script in scripts if script.parent == folder]
        beside = [script for script in every if script.is_file()]
        harness = {file for one in beside for name in mentions(one)[0] if (file := folder / f"{name}.py").is_file()}
        texts = {text for file in {*beside, *harness} for text in _relative_paths(file)}
        paths = {Path(os.path.normpath(start / text)) for text in texts for start in (directory, folder)}
        joined = {text for file in {*beside, *harness} for text in _joined_paths(file)}
        starts = (directory, folder, *folder.parents[:2])  # as from `Path(__file__).parents[1]`
        paths |= {Path(os.path.normpath(start / text)) for text in joined for start in starts}
        paths |= {Path(os.path.normpath(directory / text)) for text in given if not Path(text).is_absolute()}
        matched = {file for text in texts for start in (directory, folder) for file in _matching(start, text)}
        data = tuple(sorted({*filter(os.path.isfile, paths), *in_folders, *matched}))  # Path's raises for long texts
        shared = resolve(beside[0].name, folder, [*sources, *(glob.escape(str(file)) for file in data)], beside)
        folders = {str(one) for path in paths for one in (path, path.parent) if os.path.isdir(one)}  # noqa: PTH112
        for script in every:
            invocation = Invocation(
                str(script), str(directory), tuple(arguments), tuple(timed_by), tuple(sorted(folders))
            )
            module = shared.source.module.removesuffix(beside[0].stem) + script.stem
            source = msgspec.structs.replace(shared.source, module=module, runs_as=SCRIPT, invocation=invocation)
            codes[script] = replace(shared, source=source, entry=script, scripts=tuple(every), data=data)
    return [codes[script] for script in scripts]


def _relative_paths(file: Path) -> set[str]:
    """Its strings that could be paths. Those of a script often lead out of its folder."""
    return set(filter(_is_relative_path, strings_of(nodes_of(file))))


def _joined_paths(file: Path) -> set[str]:
    """Those that are made of several strings, as in `root / "src" / "a.py"` or `join(root, "src", "a.py")`."""
    ends = (list(itertools.takewhile(_is_string, reversed(_path_parts(node)))) for node in nodes_of(file))
    return set(filter(_is_relative_path, ("/".join(strings_of(end[::-1])) for end in ends if len(end) > 1)))


def _path_parts(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return [*(_path_parts(node.left) or [node.left]), node.right]
    if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in _JOINERS:
        return list(node.args)
    return []


def _is_string(node: ast.AST) -> bool:
    return bool(strings_of([node]))


def _is_relative_path(text: str) -> bool:
    return is_plain_path(re.sub(r"^(\.\./)+", "", text))


def _in_small_folder(directory: Path, argument: str) -> set[Path]:
    """The files of a folder that an argument names. A large one is more likely for output, or a name by chance."""
    folder = Path(os.path.normpath(directory / argument))
    if Path(argument).is_absolute() or directory.is_relative_to(folder) or not os.path.isdir(folder):  # noqa: PTH112
        return set()
    return _if_small(files_under(folder))


def _matching(start: Path, text: str) -> set[Path]:
    """The files of a pattern such as "shapes/*.json". It must name a folder, since any text may hold a star."""
    folder, _, name = text.rpartition("/")
    if not folder or "*" in folder or "*" not in name:
        return set()
    found = (Path(os.path.normpath(start / one)) for one in glob.iglob(text, root_dir=start))  # noqa: PTH207
    return _if_small(file for file in found if file.is_file())


def _if_small(found: Iterable[Path]) -> set[Path]:
    files, size = set(), 0
    for file in found:
        if (size := size + file.stat().st_size) > _MOST_IN_A_FOLDER:
            return set()
        files.add(file)
    return without_ignored_data(files)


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
