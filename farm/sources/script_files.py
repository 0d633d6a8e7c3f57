"""Freezes scripts, with the files that they or their arguments name."""

import ast
import glob
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from farm.records import SCRIPT, Invocation
from farm.sources.discovery import (
    files_under,
    is_plain_path,
    mentions,
    nodes_of,
    strings_of,
    without_ignored_data,
)
from farm.sources.resolve import Code, resolve

_JOINERS = ("join", "joinpath", "Path")
# A star in the name only. Any text may hold one, so it needs a folder, or else a word and an extension.
_PATTERN = re.compile(r"[^*]+/[^/]*\*[^/]*|(?=.*\*)[^/]*[^\W_][^/]*\.\w+")
_MOST_IN_A_FOLDER = 16 * 2**20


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
        patterns = {text for file in {*beside, *harness} for text in _patterns(file)}
        matched = {file for text in patterns for start in (directory, folder) for file in _matching(start, text)}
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


def _patterns(file: Path) -> set[str]:
    """Such as "shapes/*.json", or "tuned_*.json" for `f"tuned_{card}.json"`. A bare "*.json" would take too much."""
    texts = ("/".join(map(_with_stars, _path_parts(node) or [node])) for node in nodes_of(file))
    starred = {re.sub(r"^(\*/)+", "", re.sub(r"\*+", "*", text)) for text in texts if "*" in text}
    return {text for text in starred if _is_relative_path(text) and _PATTERN.fullmatch(text)}


def _with_stars(node: ast.AST) -> str:
    """The text that it makes, with a star for each part that is computed."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(map(_with_stars, parts))
        case ast.BinOp(left, ast.Add(), right):
            return _with_stars(left) + _with_stars(right)
        case ast.BinOp(ast.Constant(str(text)), ast.Mod()):
            return re.sub(r"%[-\d.]*\w", "*", text)
        case ast.Call(ast.Attribute(ast.Constant(str(text)), "format")):
            return re.sub(r"\{.*?\}", "*", text)
    return "*"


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
    found = (Path(os.path.normpath(start / one)) for one in glob.iglob(text, root_dir=start))  # noqa: PTH207
    return _if_small(file for file in found if file.is_file())


def _if_small(found: Iterable[Path]) -> set[Path]:
    files, size = set(), 0
    for file in found:
        if (size := size + file.stat().st_size) > _MOST_IN_A_FOLDER:
            return set()
        files.add(file)
    return without_ignored_data(files)
