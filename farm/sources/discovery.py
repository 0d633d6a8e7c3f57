"""Works out which local files a benchmark needs, by reading its code without running it."""

import ast
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from farm.adapters.modules import CODE_SUFFIXES, NATIVE_SUFFIXES
from farm.sources import git

_LEVELS_ABOVE = 2


def needed_files(entry: Path, root: Path) -> set[Path]:
    """`entry`, what it imports from `root`, C and CUDA files beside those, and files that their strings name."""
    return _needed([entry], root)


def needed_by_scripts(scripts: Iterable[Path]) -> set[Path]:
    """A script imports from its own folder, even if that is a package."""
    present = [script for script in scripts if script.is_file()]
    folders = {script.parent for script in present}
    return {file for folder in folders for file in _needed([one for one in present if one.parent == folder], folder)}


def without_ignored_data(files: set[Path]) -> set[Path]:
    """What git ignores is often a credential, so it travels only if it is code, or if the code names it."""
    ignored = git.ignored(file for file in files if file.suffix not in CODE_SUFFIXES)
    code = (file for file in files if ignored and file.suffix == ".py")
    named = {Path(text).name for file in code for text in mentions(file)[1]}
    return files - {file for file in ignored if file.name not in named}


def required_by(importers: Iterable[Path], modules: set[Path]) -> set[Path]:
    """Those of the modules that the importers cannot do without, as they import them outside any `try`."""
    required, waiting = set[Path](), list(importers) if modules else []
    while waiting:
        nodes = nodes_of(waiting.pop())
        optional = {id(inner) for node in nodes if isinstance(node, ast.Try) for inner in ast.walk(node)}
        imported = imported_modules([node for node in nodes if id(node) not in optional])
        names = {part for module in imported for part in module.split(".")}
        found = {
            file for file in modules - required if (file.parent if file.stem == "__init__" else file).stem in names
        }
        required |= found
        waiting += found
    return required


def _needed(entries: list[Path], root: Path) -> set[Path]:
    added = {found for entry in entries for found in _modules_on_added_paths(entry, root)}
    files = _reachable(entries, root)
    for home in {home for home, _ in added}:
        files |= _reachable([file for one, name in added if one == home for file in module_files(name, home)], home)
    return files


def _reachable(entries: list[Path], root: Path) -> set[Path]:
    """Each module and each folder is listed once, however many files lead to it."""
    needed, folders = set[Path](), set[Path]()
    listing = functools.cache(lambda folder: list(files_under(folder)))
    modules = {entry.relative_to(root).parts[0] for entry in entries}
    queue = [*entries, *(file for name in modules for file in module_files(name, root))]
    while queue:
        file = queue.pop()
        if file in needed:
            continue
        needed.add(file)
        if file.parent not in folders:
            folders.add(file.parent)
            queue += [path for path in file.parent.iterdir() if path.suffix in NATIVE_SUFFIXES and path.is_file()]
        if file.suffix == ".py":
            imported = mentions(file)[0] - modules
            modules |= imported
            queue += [one for name in imported for one in module_files(name, root)]
            queue += _named_files(file, root, listing)
    return needed


def _modules_on_added_paths(entry: Path, root: Path) -> Iterator[tuple[Path, str]]:
    """A file that adds to `sys.path` most likely adds a folder that it names, or one just above its own."""
    if b"sys.path" not in entry.read_bytes():
        return
    nodes = nodes_of(entry)
    names = {part for text in strings_of(nodes) for part in text.split("/") if is_plain_path(part)}
    bases = [root, *root.parents[:_LEVELS_ABOVE]]
    homes = [home for base in bases for home in (base, *(base / name for name in sorted(names))) if home.is_dir()]
    homes += [home / name for home in homes for name in sorted(names) if (home / name).is_dir()]
    for name in mentions(entry)[0] - sys.stdlib_module_names:
        # A folder with no __init__.py counts only if it has the very module that is imported from it.
        inner = [module.replace(".", "/") for module in imported_modules(nodes) if module.startswith(f"{name}.")]
        found = (home for wanted in (name, *inner) for home in homes if holds_module(home, wanted))
        if (home := next(found, root)) != root:
            yield home, name


def imported_modules(nodes: list[ast.AST]) -> list[str]:
    """In full, with the dots of a relative import. What is taken from a module is listed too, as it may be one."""
    modules = []
    for node in nodes:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            modules += [module, *(f"{module}{'.' * bool(node.module)}{alias.name}" for alias in node.names)]
    return list(dict.fromkeys(modules))


def holds_module(folder: Path, name: str) -> bool:
    """Or a regular package."""
    return (folder / name / "__init__.py").is_file() or (folder / f"{name}.py").is_file()


def files_under(folder: Path) -> Iterator[Path]:
    """Every file below `folder`, leaving out hidden ones, caches and virtual environments."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        above = [place.resolve() for place in (Path(parent), *Path(parent).parents) if place.is_relative_to(folder)]
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name != "__pycache__"
            and not Path(parent, name, "pyvenv.cfg").exists()
            and not any(place.is_relative_to(Path(parent, name).resolve()) for place in above)  # a link that loops
        ]
        yield from (path for name in names if not name.startswith(".") and (path := Path(parent, name)).is_file())


def imported_names(files: Iterable[Path]) -> set[str]:
    """In a file that imports by name at run time, any string may be a module's."""
    names: set[str] = set()
    for file in (file for file in files if file.suffix == ".py"):
        imports, strings = mentions(file)
        is_dynamic = any(word in file.read_bytes() for word in (b"import_module", b"__import__"))
        names |= imports | {text.partition(".")[0] for text in strings if is_dynamic}
    return {name for name in names if name.isidentifier()}


def _named_files(file: Path, root: Path, listing: Callable[[Path], list[Path]]) -> Iterator[Path]:
    _, strings = mentions(file)
    for text in strings:
        if (root / f"{text}.py").is_file():  # as importlib.import_module takes it
            yield root / f"{text}.py"
        for path in {file.parent / text, root / text}:
            if path.is_file():
                yield path
            elif path.is_dir():
                inside = listing(path)
                yield from (found for found in inside if found.suffix in NATIVE_SUFFIXES or found.name in strings)


def module_files(name: str, root: Path) -> Iterator[Path]:
    if (root / name / "__init__.py").is_file():
        yield from files_under(root / name)
    elif (root / f"{name}.py").is_file():
        yield root / f"{name}.py"
    elif (root / name).is_dir():  # a namespace package, or a folder that only shares an installed package's name
        yield from (path for path in files_under(root / name) if path.suffix == ".py")
    else:
        yield from root.glob(f"{name}.*so")


def mentions(file: Path) -> tuple[set[str], set[str]]:
    """The top-level modules that a file imports anywhere, and its strings that could be relative paths."""
    status = file.stat()
    return _read_mentions(file, status.st_ctime_ns, status.st_size)


@functools.lru_cache(8192)
def _read_mentions(file: Path, *_version: int) -> tuple[set[str], set[str]]:
    imports, nodes = set(), nodes_of(file)
    for node in nodes:
        if isinstance(node, ast.Import):
            imports |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imports.add(node.module.partition(".")[0])
    return imports, set(filter(is_plain_path, strings_of(nodes)))


def nodes_of(file: Path) -> list[ast.AST]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two are for deep nesting
        return []  # importing the file reports this, if it matters


def strings_of(nodes: list[ast.AST]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def is_plain_path(text: str) -> bool:
    if not text.isprintable() or len(text.encode()) > 200:
        return False
    parts = Path(text).parts
    return bool(parts) and not any(part.startswith((".", "/")) for part in parts)
