"""Turns the `benchmark` of a matrix into code that a worker can get."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from farm.adapters.modules import Location
from farm.errors import BadInput, unknown
from farm.records import Source
from farm.sources import git
from farm.sources.builtins import builtin_benchmarks
from farm.sources.bundle import MAX_BUNDLE_BYTES, Bundle, freeze
from farm.sources.discovery import files_under, needed_by_scripts, needed_files, without_ignored_data
from farm.sources.left_out import left_out
from farm.sources.packages import import_roots, roots_in, with_packages


@dataclass(frozen=True)
class Code:
    source: Source
    bundle: Bundle | None = None
    origin: Path | None = None  # the folder that the bundle's paths start from
    entry: Path | None = None  # the module's own file
    scripts: tuple[Path, ...] = ()  # that share the bundle
    data: tuple[Path, ...] = ()  # files that those name from the working directory


def split_reference(reference: str) -> tuple[str, str, str]:
    """The benchmark's name, its file or module, and its attribute there."""
    if ":" in reference:
        where, _, attribute = (part.strip() for part in reference.rpartition(":"))
        if not where or not attribute.isidentifier():
            raise BadInput(f"cannot read {reference!r}; write 'file.py:name', 'package.module:name' or a built-in")
        return attribute, where, attribute
    if reference.endswith(".py"):
        raise BadInput(f"name the function too, as in '{reference}:my_benchmark'")
    builtins = builtin_benchmarks()
    if reference not in builtins:
        raise BadInput(unknown("benchmark", reference, builtins) + ", or write 'file.py:name'")
    return reference, *builtins[reference]


def resolve(where: str, folder: Path, sources: Sequence[str] = (), scripts: Sequence[Path] = ()) -> Code:
    """Freezes a file, or a module of `folder`, its repository or the working directory. Any other must be installed."""
    located = _locate_file(where, folder) if where.endswith(".py") else _locate_module(where, folder)
    if located is None:
        return Code(Source(where))
    entry, root, module = located
    # `python SCRIPT` would import the installed copy of a script's package, which may be the only one that is built.
    if scripts and root != entry.parent and _is_installed_elsewhere(module.partition(".")[0], root):
        root, module = entry.parent, entry.stem
    repository = git.top_of(root)
    try:
        named = matching_files(sources, folder)
        own = files = needed_files(entry, root) | needed_by_scripts(scripts) | named
        homes: dict[str, Path] = {}
        if repository:
            files, homes = with_packages(own, module, root, repository, repository)
        files = without_ignored_data(files) | named
        if sum(file.stat().st_size for file in files) > MAX_BUNDLE_BYTES:  # rows will say what was not frozen
            files, homes = files & own, {}
        top = Path(os.path.commonpath([root, *homes.values(), *(file.parent for file in files)]))
        bundle, others = freeze(files, top), left_out(files, top, repository) if repository else ()
    except OSError as error:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}") from None
    packages = tuple(sorted((name, home.relative_to(top).as_posix()) for name, home in homes.items() if home != root))
    commit, origin = (git.head_of(repository, files), str(repository)) if repository else (None, None)
    source = Source(
        module, bundle.digest, root.relative_to(top).as_posix(), commit, packages, repository=origin, left_out=others
    )
    return Code(source, bundle, top, entry)


def location_of(source: Source, folder: str | None) -> Location:
    """`folder` is where its bundle lies on this host."""
    location = Location(
        source.module, folder, source.root, source.packages, source.repository, source.runs_as, source.left_out
    )
    if not (given := source.invocation):
        return location
    directory, origin = Path(given.directory), origin_of(source)
    # A file that the arguments name lies in the bundle as it lay in the working directory.
    inside = Path(folder, directory.relative_to(origin)) if folder and directory.is_relative_to(origin) else None
    moved = str(inside) if given.arguments and inside and inside.is_dir() else None
    return replace(location, arguments=given.arguments, timed_by=given.timed_by, directory=moved, plot=source.plot)


def origin_of(source: Source) -> Path:
    """The submitter's folder that the paths in a script's bundle start from."""
    assert source.invocation
    script = Path(source.invocation.script)
    packages = 0 if script.stem == source.module else source.module.count(".")
    return script.parents[packages + len(Path(source.root).parts)]


def as_script(code: Code, runs_as: str | None) -> Code:
    return replace(code, source=msgspec.structs.replace(code.source, runs_as=runs_as))


def _locate_file(where: str, folder: Path) -> tuple[Path, Path, str]:
    entry = (folder / os.path.expanduser(where.replace("\\", "/"))).resolve()  # noqa: PTH111, Path's would raise
    if not entry.is_file():
        beside = sorted(path.name for path in entry.parent.glob("*.py"))
        raise BadInput(f"in {entry.parent}: {unknown('file', entry.name, beside)}")
    root = entry.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return entry, root, ".".join(entry.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _is_installed_elsewhere(package: str, root: Path) -> bool:
    homes = import_roots(package)
    return root not in homes and any((home / package / "__init__.py").is_file() for home in homes)


def _locate_module(module: str, folder: Path) -> tuple[Path, Path, str] | None:
    parts = module.split(".")
    if not all(part.isidentifier() for part in parts):
        raise BadInput(f"{module!r} is neither a .py file nor a module's name")
    if any(module == builtin for builtin, _ in builtin_benchmarks().values()):
        return None
    top = git.top_of(folder)
    on_path = roots_in(top, parts[0]) if top else []
    for root in (folder.resolve(), Path.cwd(), *on_path):
        for entry in (root.joinpath(*parts, "__init__.py"), root.joinpath(*parts).with_suffix(".py")):
            if entry.is_file():
                return entry, root, module
    return None


def matching_files(patterns: Sequence[str], folder: Path) -> set[Path]:
    files: set[Path] = set()
    for pattern in patterns:
        # Path.glob would refuse absolute patterns, and match hidden files by accident.
        names = glob.glob(pattern.replace("\\", "/"), root_dir=folder, recursive=True)  # noqa: PTH207
        if not names:
            raise BadInput(f"sources: nothing matches {pattern!r} in {folder}")
        for path in (Path(os.path.normpath(folder.resolve() / name)) for name in names):
            files |= set(files_under(path)) if path.is_dir() else {path}
    return files
