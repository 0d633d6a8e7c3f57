"""Freezes a benchmark with all that it imports from its git repository: as it is now, or as it was at a revision."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path

from farm.errors import BadInput
from farm.records import Source
from farm.sources.bundle import freeze
from farm.sources.discovery import holds_module, imported_names, module_files, needed_files
from farm.sources.resolve import Code, matching_files
from farm.tables.words import some_of

_LOADED_FIRST = ("farm", "farm_workers", "torch", "triton")  # before any benchmark, so no revision can replace them
_USUAL_HOMES = ("", "src", "python")


def resolve_at(
    code: Code, rev: str | None, folder: Path, sources: Sequence[str], notify: Callable[[str], None]
) -> Code:
    """`code` is the working tree's. Nothing in the repository is written to."""
    entry, root = _located(code)
    top = Path(_git(entry.parent, "rev-parse", "--show-toplevel", problem=f"{entry} is not in a git repository"))
    if _is_installed_copy(entry, top):
        raise BadInput(f"{code.source.module} is installed from a wheel, so it has no revisions")
    if rev is None:
        changes = "-dirty" if _git(top, "status", "--porcelain", "-uno") else ""
        commit = _git(top, "rev-parse", "HEAD") + changes
        return _frozen(code, top, top, entry, root, matching_files(sources, folder), commit)
    problem = f"{top} has no revision {rev!r}; a shallow clone may need `git fetch`"
    commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{rev}^{{commit}}", problem=problem)
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        tree = Path(scratch, "tree").resolve()
        _check_out(top, commit, tree)
        old_entry, old_root = (tree / path.relative_to(top) for path in (entry, root))
        # Generated modules are in no revision, and a new benchmark may bring helpers.
        tracked = {top / name for name in _git(top, "ls-files", "-z").split("\0")}
        wanted = {file for file in _needed(code, top, top, entry, root, set())[0] - tracked if file.suffix == ".py"}
        wanted |= set() if old_entry.is_file() else needed_files(entry, root)
        if borrowed := _borrow(wanted, top, tree):
            notify(f"{rev} has no {some_of(borrowed)}, so it gets the working tree's.")
        return _frozen(code, top, tree, old_entry, old_root, _sources_in(tree, top, folder, sources), commit)


def _located(code: Code) -> tuple[Path, Path]:
    """Its file, and the folder that it is imported from."""
    if code.entry and code.origin:
        return code.entry.resolve(), (code.origin / code.source.root).resolve()
    parts = code.source.module.split(".")
    for root in _import_roots(_spec_of(parts[0])):
        for entry in (root.joinpath(*parts, "__init__.py"), root.joinpath(*parts).with_suffix(".py")):
            if entry.is_file():
                return entry, root
    raise BadInput(f"cannot find the file of {code.source.module} on this host, so it has no revisions")


def _frozen(code: Code, top: Path, tree: Path, entry: Path, root: Path, extra: set[Path], commit: str) -> Code:
    """`tree` is the repository `top`, or a copy of it at some revision."""
    files, packages = _needed(code, top, tree, entry, root, extra)
    if outside := next((file for file in files if not file.is_relative_to(tree)), None):
        raise BadInput(f"{outside} is outside the repository, so it has no revisions")
    bundle = freeze(files, tree)
    relative = tuple(sorted((name, home.relative_to(tree).as_posix()) for name, home in packages.items()))
    source = Source(
        code.source.module, bundle.digest, root.relative_to(tree).as_posix(), commit, relative, code.source.runs_as
    )
    return Code(source, bundle, top, top / entry.relative_to(tree))


def _needed(
    code: Code, top: Path, tree: Path, entry: Path, root: Path, extra: set[Path]
) -> tuple[set[Path], dict[str, Path]]:
    """The files, and the folder that each of the repository's packages is imported from."""
    files = needed_files(entry, root) | extra
    packages = {code.source.module.partition(".")[0]: root}
    seen = {*packages, *_LOADED_FIRST, *sys.stdlib_module_names}
    while names := imported_names(files) - seen:
        seen |= names
        for name in sorted(names):
            if home := _home_of(name, top, tree, root):
                packages[name] = home
                for file in module_files(name, home):
                    files |= {file} if file in files else needed_files(file, home)
    return files, packages


def _home_of(name: str, top: Path, tree: Path, root: Path) -> Path | None:
    """The repository's own copy comes first, wherever the installed one is from: a wheel, or another checkout."""
    spec = _spec_of(name)
    own = [one for one in _import_roots(spec) if one.is_relative_to(top) and not _is_installed_copy(one, top)]
    homes = [root, *(tree / one.relative_to(top) for one in own), *(tree / folder for folder in _USUAL_HOMES)]
    if regular := next((home for home in homes if holds_module(home, name)), None):
        return regular
    if spec and spec.origin:  # a bare folder does not hide an installed package
        return None
    return next((home for home in homes if any(module_files(name, home))), None)


def _spec_of(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


def _import_roots(spec: ModuleSpec | None) -> list[Path]:
    """The folders that hold a top-level module or package. A namespace package may have several."""
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return [Path(place).resolve().parent for place in places]


def _is_installed_copy(path: Path, top: Path) -> bool:
    """As in a virtual environment that lies inside the repository."""
    return any(part in ("site-packages", "dist-packages") for part in path.relative_to(top).parts)


def _sources_in(tree: Path, top: Path, folder: Path, patterns: Sequence[str]) -> set[Path]:
    """A file that the revision lacks, such as untracked data, is taken from the working tree."""
    present = {file for file in matching_files(patterns, folder) if file.is_relative_to(top)}
    _borrow(present, top, tree)
    files = {tree / file.relative_to(top) for file in present}
    for pattern in patterns if folder.resolve().is_relative_to(top) else ():
        try:
            found = matching_files([pattern], tree / folder.resolve().relative_to(top))
        except BadInput:
            continue
        files |= {file for file in found if file.is_relative_to(tree)}
    return files


def _borrow(files: set[Path], top: Path, tree: Path) -> list[str]:
    """Copies those of the working tree's files that the revision lacks, and names them."""
    names = sorted(file.relative_to(top) for file in files if file.is_relative_to(top))
    lacking = [name for name in names if not (tree / name).exists()]
    for name in lacking:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes((top / name).read_bytes())
    return [name.as_posix() for name in lacking]


def _check_out(top: Path, commit: str, tree: Path) -> None:
    """Through an index of its own. `git archive` would leave out what is marked export-ignore."""
    index = {"GIT_INDEX_FILE": str(tree.with_name("index"))}
    _git(top, "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "read-tree", commit, env=index)
    _git(top, "checkout-index", "--all", f"--prefix={tree}/", env=index)


def _git(folder: Path, *arguments: str, problem: str | None = None, env: dict[str, str] | None = None) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=os.environ | (env or {}))
    except OSError as error:
        raise BadInput(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise BadInput(problem or f"git failed: {done.stderr.strip()[-300:]}")
    return done.stdout.strip()
