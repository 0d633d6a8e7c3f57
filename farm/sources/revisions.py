"""Freezes a benchmark with all that it imports from its git repository: as it is now, or as it was at a revision."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from farm.adapters.modules import CODE_SUFFIXES, NATIVE_SUFFIXES
from farm.errors import BadInput
from farm.sources import git
from farm.sources.bundle import MAX_BUNDLE_BYTES, freeze
from farm.sources.discovery import files_under, needed_by_scripts, needed_files, required_by, without_ignored_data
from farm.sources.left_out import left_out
from farm.sources.packages import import_roots, is_installed_copy, with_packages
from farm.sources.resolve import Code, matching_files
from farm.text.words import some_of

USUAL_HOMES = ("", "src", "python")
_BUILT = NATIVE_SUFFIXES | {".so", ".o", ".a", ".cubin"}


def resolve_at(
    code: Code,
    rev: str | None,
    folder: Path,
    sources: Sequence[str],
    notify: Callable[[str], None],
    is_built: bool = False,
) -> Code:
    """`code` is the working tree's. Nothing in the repository is written to. A build gets all of its files."""
    entry, root = _located(code)
    top = Path(git.run(entry.parent, "rev-parse", "--show-toplevel", problem=f"{entry} is not in a git repository"))
    if is_installed_copy(entry, top):
        raise BadInput(f"{code.source.module} is installed from a wheel, so it has no revisions")
    data = {file for file in code.data if file.is_relative_to(top)}
    if rev is None:
        named = matching_files(sources, folder) | data
        whole = _for_a_build(_working_files(top), named, sources) if is_built else None
        return _frozen(code, top, top, entry, root, named, None, whole)
    commit = git.commit_of(top, rev)
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        tree = Path(scratch, "tree").resolve()
        git.check_out(top, commit, tree)
        committed = _files_in(tree) if is_built else set()
        old_entry, old_root = (tree / path.relative_to(top) for path in (entry, root))
        # Generated modules are in no revision, and a new benchmark may bring helpers.
        tracked = git.tracked(top)
        modules = {file for file in _needed(code, top, top, entry, root, set())[0] if file.suffix == ".py"}
        own = (tree / file.relative_to(top) for file in modules if file.is_relative_to(top))
        wanted = _not_the_change(modules - tracked) | required_by(filter(Path.is_file, own), modules - tracked)
        new = {file for file in (entry, *code.scripts) if not (tree / file.relative_to(top)).is_file()}
        wanted |= new | (needed_files(entry, root) | needed_by_scripts(code.scripts) if entry in new else set())
        wanted = {file for file in wanted if not _would_hide_a_module(file, top, tree)}
        for file, earlier in git.renamed(top, commit, wanted).items():
            _place(tree / file.relative_to(top), (tree / earlier.relative_to(top)).read_bytes())
        if borrowed := _borrow(wanted, top, tree):
            notify(f"{rev} has no {some_of(borrowed)}, so it gets the working tree's.")
        _borrow(data, top, tree)
        # A tracked file that came later may be the very change, so only a new benchmark brings it along.
        named = {file for file in matching_files(sources, folder) if file.is_relative_to(top)}
        _borrow(named if new else _not_the_change(named - tracked), top, tree)
        copies = (tree / file.relative_to(top) for file in named | data)
        extra = _sources_in(tree, top, folder, sources) | set(filter(Path.exists, copies))
        whole = _for_a_build(committed, extra, sources) if is_built else None
        return _frozen(code, top, tree, old_entry, old_root, extra, commit, whole)


def _not_the_change(untracked: set[Path]) -> set[Path]:
    """Code that has yet to be added may be the very change, unless it is reached by a link or git ignores it."""
    code = {file for file in untracked if file.suffix in CODE_SUFFIXES and file.resolve() == file}
    return untracked - (code - git.ignored(code))


def _working_files(top: Path) -> set[Path]:
    """Those that git tracks, and code that has yet to be added."""
    new = (top / name for name in git.run(top, "ls-files", "-z", "--others", "--exclude-standard").split("\0"))
    code = {file for file in new if file.suffix in CODE_SUFFIXES - {".so"} and not is_installed_copy(file, top)}
    return _behind_links((git.tracked(top) - {top}) | code)


def _files_in(tree: Path) -> set[Path]:
    return _behind_links(path for path in tree.rglob("*") if path.is_symlink() or path.is_file())


def _behind_links(paths: Iterable[Path]) -> set[Path]:
    files = set()
    for path in paths:
        if path.is_file():
            files.add(path)
        elif path.is_symlink() and not path.parent.resolve().is_relative_to(path.resolve()):
            files.update(files_under(path))
    return files


def _for_a_build(files: set[Path], named: set[Path], sources: Sequence[str]) -> set[Path]:
    if (size := sum(file.stat().st_size for file in files | named)) <= MAX_BUNDLE_BYTES:
        return files
    if not sources:
        raise BadInput(
            f"a build gets all of the repository's files, which take {size / 2**20:.0f} MB, and the limit is "
            f"{MAX_BUNDLE_BYTES >> 20} MB. List those that it needs in `sources`."
        )
    return set()


def _located(code: Code) -> tuple[Path, Path]:
    """Its file, and the folder that it is imported from."""
    if code.entry and code.origin:
        return code.entry.resolve(), (code.origin / code.source.root).resolve()
    parts = code.source.module.split(".")
    for root in import_roots(parts[0]):
        for entry in (root.joinpath(*parts, "__init__.py"), root.joinpath(*parts).with_suffix(".py")):
            if entry.is_file():
                return entry, root
    raise BadInput(f"cannot find the file of {code.source.module} on this host, so it has no revisions")


def _frozen(
    code: Code,
    top: Path,
    tree: Path,
    entry: Path,
    root: Path,
    extra: set[Path],
    commit: str | None,
    whole: set[Path] | None,
) -> Code:
    """`tree` is the repository `top`, or a copy of it at some revision. `whole` is what a build needs too."""
    files, packages = _needed(code, top, tree, entry, root, extra)
    if whole is not None:  # what the user's own build has left could be stale, and pass for up to date
        left = {file for file in files if file.suffix in _BUILT} - git.tracked(top) if tree == top else set()
        files = (
            (files - git.ignored(left) - {file for file in left if file.suffix not in NATIVE_SUFFIXES}) | extra | whole
        )
    if outside := next((file for file in files if not file.is_relative_to(tree)), None):
        raise BadInput(f"{outside} is outside the repository, so it has no revisions")
    bundle = freeze(files, tree)
    relative = tuple(sorted((name, home.relative_to(tree).as_posix()) for name, home in packages.items()))
    commit, inner = commit or git.head_of(top, files), root.relative_to(tree).as_posix()
    source = replace(
        code.source,
        bundle=bundle.digest,
        root=inner,
        git_commit=commit,
        packages=relative,
        repository=str(top),
        left_out=left_out(files, tree, tree),
    )
    return Code(source, bundle, top, top / entry.relative_to(tree), code.scripts)


def _needed(
    code: Code, top: Path, tree: Path, entry: Path, root: Path, extra: set[Path]
) -> tuple[set[Path], dict[str, Path]]:
    own = needed_files(entry, root) | needed_by_scripts(entry.with_name(script.name) for script in code.scripts)
    files, packages = with_packages(own | extra, code.source.module, root, top, tree, USUAL_HOMES)
    return without_ignored_data(files) | extra, packages


def _sources_in(tree: Path, top: Path, folder: Path, patterns: Sequence[str]) -> set[Path]:
    """With those that the working tree no longer has."""
    files: set[Path] = set()
    for pattern in patterns if folder.resolve().is_relative_to(top) else ():
        try:
            found = matching_files([pattern], tree / folder.resolve().relative_to(top))
        except BadInput:
            continue
        files |= {file for file in found if file.is_relative_to(tree)}
    return files


def _would_hide_a_module(file: Path, top: Path, tree: Path) -> bool:
    """As when a module has become a package, which Python would import in place of the revision's own."""
    folders = file.relative_to(top).parents[:-1] if file.is_relative_to(top) else ()
    return any((tree / f"{one}.py").is_file() and not (tree / one).exists() for one in folders)


def _place(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


def _borrow(files: set[Path], top: Path, tree: Path) -> list[str]:
    """Copies those of the working tree's files that the revision lacks, and names them."""
    names = sorted(file.relative_to(top) for file in files if file.is_relative_to(top))
    lacking = [name for name in names if not (tree / name).exists()]
    for name in lacking:
        target = (top / name).resolve()  # behind a link that is not tracked, the revision may have the file
        own = tree / target.relative_to(top) if target.is_relative_to(top) else target
        _place(tree / name, (own if own.is_file() else target).read_bytes())
    return [name.as_posix() for name in lacking]
