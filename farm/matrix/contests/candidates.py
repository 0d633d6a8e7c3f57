"""Reads candidates. It runs none of them, and a broken one still gets its row."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from farm.adapters.candidates.manifest import Candidate
from farm.adapters.modules import NATIVE_SUFFIXES
from farm.errors import BadInput, require
from farm.matrix.contests.problems import DEFINITION, read_text
from farm.sources.bundle import digest_of
from farm.sources.discovery import files_under, imported_modules, nodes_of

_DEFINES_ENTRY = re.compile(rb"\bModelNew\b|^(def run\b|run\s*=)", re.MULTILINE)
_ENTRY = "candidate.py"  # whatever its file was named, so that identical source shares its builds
_FLAGS = {"cflags": "extra_cflags", "cuda_cflags": "extra_cuda_cflags", "ld_flags": "extra_ldflags"}
_USUAL_FLAGS = {"cuda_cflags": ["-O3", "--use_fast_math"], "ld_flags": ["-lcuda"]}  # SOL-ExecBench's


@dataclass(frozen=True)
class FoundCandidate:
    name: str
    candidate: Candidate
    files: dict[str, bytes]
    origin: Path | None = None
    problem_name: str | None = None  # that it gives itself


def from_texts(texts: Mapping[str, str]) -> list[FoundCandidate]:
    for name, text in texts.items():
        require("a candidate's name", name, str, "text")
        if not name:
            raise BadInput("a candidate's name is empty")
        require(f"the candidate {name}", text, str, "its source as text")
    return [_python(name, {_ENTRY: text.encode(errors="surrogatepass")}) for name, text in texts.items()]


def from_paths(paths: Iterable[Path]) -> list[FoundCandidate]:
    found: dict[Path, FoundCandidate] = {}
    for path in paths:
        if "\n" in str(path):
            raise BadInput('give a candidate\'s text with its name, as in {"first": text}')
        if not path.exists():
            raise BadInput(f"there is no candidate {path}")
        if not (own := list(_under(path)) if path.is_dir() else [_read(path)]):
            raise BadInput(f"{path} holds no candidate: no .py file, and no solution*.json")
        found |= {(one.origin or path).resolve(): one for one in own}
    return list(found.values())


def _under(folder: Path) -> Iterator[FoundCandidate]:
    files = sorted(files_under(folder))
    solutions = [_solution(one) for one in files if one.match("solution*.json")]
    yield from solutions
    # SOL-ExecBench's own folders also have a solution's sources, and the reference, as files.
    copies = {one.origin.parent / name for one in solutions if one.origin for name in one.files}
    copies |= {one.with_name("reference.py") for one in files if one.name == DEFINITION}
    found = [_read(one) for one in files if one.suffix == ".py" and one not in copies]
    helpers = {one.origin.parent / name for one in found if one.origin for name in one.files if name != _ENTRY}
    for one in found:
        is_a_helper = one.origin in helpers or one.name.startswith("_")
        if _DEFINES_ENTRY.search(one.files[_ENTRY]) or not is_a_helper:
            yield one


def _read(file: Path) -> FoundCandidate:
    if file.suffix == ".json":
        return _solution(file)
    if file.suffix != ".py":
        raise BadInput(f"a candidate is a .py file, a solution's .json file or a folder of them, not {file}")
    files, top = {_ENTRY: file.read_bytes()}, file.parent.resolve()
    unread = [top / file.name]
    while unread:
        for needed in _needed_by(unread.pop(), top):
            if (name := needed.relative_to(top).as_posix()) not in (*files, file.name):
                files[name] = needed.read_bytes()
                unread.append(needed)
    return _python(file.stem, files, file)


def _needed_by(file: Path, top: Path) -> list[Path]:
    """The modules under `top` that it imports, and the C and CUDA files beside it that it names."""
    named = re.findall(r"[\w.-]{1,200}\.\w+(?=[\"'])", file.read_text(errors="replace"))
    needed = [file.with_name(one) for one in named if Path(one).suffix in NATIVE_SUFFIXES]
    for module in imported_modules(nodes_of(file)) if file.suffix == ".py" else ():
        dots = len(module) - len(module.lstrip("."))
        place = Path(os.path.normpath(file.joinpath(*[".."] * dots))) if dots else top
        for part in filter(None, module.split(".")):
            place /= part
            needed += [place.with_name(f"{part}.py"), place / "__init__.py"]
    return [one for one in needed if one.is_relative_to(top) and os.path.isfile(one)]  # noqa: PTH113, a name may be too long


def _python(name: str, files: dict[str, bytes], origin: Path | None = None) -> FoundCandidate:
    return FoundCandidate(name, Candidate(digest_of(files), _ENTRY), files, origin)


def _solution(file: Path) -> FoundCandidate:
    try:
        given = json.loads(read_text(file))
        spec, files = given["spec"], {str(one["path"]): one["content"].encode() for one in given["sources"]}
        entry, function = spec["entry_point"].split("::")
        options = _USUAL_FLAGS | (spec.get("compile_options") or {})
        flags = {theirs: list(map(str, options[name])) for name, theirs in _FLAGS.items() if name in options}
        if entry not in files or any(PurePosixPath(one).is_absolute() or ".." in one.split("/") for one in files):
            raise ValueError("its sources must have relative paths, with the entry point among them")
        digest = digest_of(files | {"flags": json.dumps(flags).encode()})
        candidate = Candidate(digest, entry, function, bool(spec.get("destination_passing_style", True)), flags)
        return FoundCandidate(file.stem, candidate, files, file, given.get("definition"))
    except (BadInput, ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        message = f"{file.name} is not a solution as SOL-ExecBench has them: {cause}"
        return _python(file.stem, {_ENTRY: f"raise ValueError({message!a})".encode()}, file)
