"""Freezes a benchmark with all that it imports from its git repository: as it is now, or as it was at a revision."""

import importlib.util
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from farm.errors import BadInput
from farm.records import Source
from farm.sources.bundle import freeze
from farm.sources.discovery import imported_names, module_files, needed_files
from farm.sources.resolve import Code, matching_files

_OWN_PACKAGES = ("farm", "farm_workers")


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
        if not old_entry.is_file():
            notify(f"{rev} has no {entry.relative_to(top)}, so it gets the working tree's.")
            old_entry.parent.mkdir(parents=True, exist_ok=True)
            old_entry.write_bytes(entry.read_bytes())
        return _frozen(code, top, tree, old_entry, old_root, _sources_in(tree, top, folder, sources), commit)


def _located(code: Code) -> tuple[Path, Path]:
    """Its file, and the folder that it is imported from."""
    if code.entry and code.origin:
        return code.entry.resolve(), (code.origin / code.source.root).resolve()
    parts = code.source.module.split(".")
    if root := _installed_root(parts[0]):
        for entry in (root.joinpath(*parts, "__init__.py"), root.joinpath(*parts).with_suffix(".py")):
            if entry.is_file():
                return entry, root
    raise BadInput(f"cannot find the file of {code.source.module} on this host, so it has no revisions")


def _frozen(code: Code, top: Path, tree: Path, entry: Path, root: Path, extra: set[Path], commit: str) -> Code:
    """`tree` is the repository `top`, or a copy of it at some revision."""
    files = needed_files(entry, root) | extra
    packages = {code.source.module.partition(".")[0]: root}
    seen = {*packages, *_OWN_PACKAGES}
    while names := imported_names(files) - seen:
        seen |= names
        for name in sorted(names):
            if home := _home_of(name, top, tree, root):
                packages[name] = home
                for file in module_files(name, home):
                    files |= {file} if file in files else needed_files(file, home)
    if outside := next((file for file in files if not file.is_relative_to(tree)), None):
        raise BadInput(f"{outside} is outside the repository, so it has no revisions")
    bundle = freeze(files, tree)
    relative = tuple(sorted((name, home.relative_to(tree).as_posix()) for name, home in packages.items()))
    source = Source(
        code.source.module, bundle.digest, root.relative_to(tree).as_posix(), commit, relative, code.source.runs_as
    )
    return Code(source, bundle, top, top / entry.relative_to(tree))


def _home_of(name: str, top: Path, tree: Path, root: Path) -> Path | None:
    """The folder of the tree that a module would be imported from, if it is the repository's own."""
    installed = _installed_root(name)
    candidates = [root]
    if installed and installed.is_relative_to(top) and not _is_installed_copy(installed, top):
        candidates.append(tree / installed.relative_to(top))
    if len(candidates) > 1 or not _is_importable(name):
        candidates += [tree, tree / "src"]
    is_regular = [(home / name / "__init__.py").is_file() or (home / f"{name}.py").is_file() for home in candidates]
    return next((home for home, is_there in zip(candidates, is_regular, strict=True) if is_there), None)


def _is_importable(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


def _installed_root(name: str) -> Path | None:
    spec = importlib.util.find_spec(name) if _is_importable(name) else None
    if spec is None or not spec.has_location or not spec.origin:
        return None
    return Path(spec.origin).resolve().parents[1 if spec.submodule_search_locations else 0]


def _is_installed_copy(path: Path, top: Path) -> bool:
    """As in a virtual environment that lies inside the repository."""
    return any(part in ("site-packages", "dist-packages") for part in path.relative_to(top).parts)


def _sources_in(tree: Path, top: Path, folder: Path, patterns: Sequence[str]) -> set[Path]:
    """A file that the revision lacks, such as untracked data, is taken from the working tree."""
    files = set()
    for file in (file for file in matching_files(patterns, folder) if file.is_relative_to(top)):
        old = tree / file.relative_to(top)
        if not old.exists():
            old.parent.mkdir(parents=True, exist_ok=True)
            old.write_bytes(file.read_bytes())
        files.add(old)
    for pattern in patterns if folder.resolve().is_relative_to(top) else ():
        try:
            found = matching_files([pattern], tree / folder.resolve().relative_to(top))
        except BadInput:
            continue
        files |= {file for file in found if file.is_relative_to(tree)}
    return files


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
