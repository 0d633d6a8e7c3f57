"""Works out which local files a benchmark needs, by reading its code without running it."""

import ast
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

_NATIVE_SUFFIXES = frozenset({".cu", ".cuh", ".h", ".hpp", ".c", ".cc", ".cpp", ".inl", ".ptx"})


def needed_files(entry: Path, root: Path) -> set[Path]:
    """`entry`, what it imports from `root`, C and CUDA files beside those, and files that their strings name."""
    needed: set[Path] = set()
    queue = [entry, *module_files(entry.relative_to(root).parts[0], root)]
    while queue:
        file = queue.pop()
        if file in needed:
            continue
        if not any(known.parent == file.parent for known in needed):
            queue += [path for path in file.parent.iterdir() if path.suffix in _NATIVE_SUFFIXES and path.is_file()]
        needed.add(file)
        if file.suffix == ".py":
            queue += _mentioned_files(file, root)
    return needed


def files_under(folder: Path) -> Iterator[Path]:
    """Every file below `folder`, leaving out hidden ones, caches and virtual environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and name != "__pycache__" and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        yield from (path for name in names if not name.startswith(".") and (path := Path(parent, name)).is_file())


def imported_names(files: Iterable[Path]) -> set[str]:
    return {name for file in files if file.suffix == ".py" for name in _mentions(file)[0]}


def _mentioned_files(file: Path, root: Path) -> Iterator[Path]:
    imports, strings = _mentions(file)
    for name in imports:
        yield from module_files(name, root)
    for text in strings:
        if (root / f"{text}.py").is_file():  # as importlib.import_module takes it
            yield root / f"{text}.py"
        for path in {file.parent / text, root / text}:
            if path.is_file():
                yield path
            elif path.is_dir():
                inside = files_under(path)
                yield from (found for found in inside if found.suffix in _NATIVE_SUFFIXES or found.name in strings)


def module_files(name: str, root: Path) -> Iterator[Path]:
    if (root / name / "__init__.py").is_file():
        yield from files_under(root / name)
    elif (root / f"{name}.py").is_file():
        yield root / f"{name}.py"
    elif (root / name).is_dir():  # a namespace package, or a folder that only shares an installed package's name
        yield from (path for path in files_under(root / name) if path.suffix == ".py")
    else:
        yield from root.glob(f"{name}.*so")


def _mentions(file: Path) -> tuple[set[str], set[str]]:
    """The top-level modules that a file imports anywhere, and its strings that could be relative paths."""
    imports, strings = set(), set()
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        nodes = []  # importing the file reports this, if it matters
    for node in nodes:
        if isinstance(node, ast.Import):
            imports |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imports.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and _is_plain_path(node.value):
            strings.add(node.value)
    return imports, strings


def _is_plain_path(text: str) -> bool:
    if not text.isprintable() or len(text.encode()) > 200:
        return False
    parts = Path(text).parts
    return bool(parts) and not any(part.startswith((".", "/")) for part in parts)
