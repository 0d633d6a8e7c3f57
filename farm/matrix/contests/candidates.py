"""Reads candidates, and pairs each with its problem. It runs none of them, and a broken one still gets its row."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from farm.adapters.candidates.manifest import Candidate
from farm.adapters.modules import NATIVE_SUFFIXES
from farm.errors import BadInput, require
from farm.matrix.contests.problems import FoundProblem, read_text
from farm.sources.bundle import digest_of
from farm.text.words import some_of

_OF_KERNELBENCH = re.compile(r"level_(\d+)_problem_(\d+)_")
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
        require("a candidate's name", None if name == "" else name, str, "text")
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


def paired(problems: Sequence[FoundProblem], candidates: Sequence[FoundCandidate]) -> dict[str, list[FoundCandidate]]:
    """By problem. With several problems, each candidate's file name or folder says which it is for."""
    pairs: dict[str, dict[str, FoundCandidate]] = {}
    for one in candidates:
        matches = [problem for problem in problems if _is_for(one, problem)] if len(problems) > 1 else problems
        if len(matches) != 1:
            which = f"the problems {some_of(problem.name for problem in matches)}" if matches else "no problem"
            raise BadInput(
                f"the candidate {one.origin or one.name} is for {which}. Name it as KernelBench does "
                "(level_1_problem_19_sample_0_kernel.py), or put it in a folder that is named after its problem."
            )
        if (other := pairs.setdefault(matches[0].name, {}).setdefault(one.name, one)) is not one:
            raise BadInput(f"{other.origin} and {one.origin} would both be named {one.name}; rename one")
    return {problem.name: list(pairs[problem.name].values()) for problem in problems if problem.name in pairs}


def _is_for(candidate: FoundCandidate, problem: FoundProblem) -> bool:
    if candidate.problem_name:
        return candidate.problem_name == problem.name
    if (named := _OF_KERNELBENCH.match(candidate.name)) and problem.number:
        return problem.number in ((int(named[1]), int(named[2])), (None, int(named[2])))
    folders = (candidate.origin or Path(candidate.name)).absolute().parent.parts
    return not set(folders).isdisjoint(problem.folder_names)


def _under(folder: Path) -> Iterator[FoundCandidate]:
    """A file that others import, and that has no entry point, is their helper."""
    visible = sorted(one for one in folder.rglob("*") if not re.search(r"(^|/)[._]", str(one.relative_to(folder))))
    solutions = [one for one in visible if one.match("solution*.json")]
    yield from map(_read, solutions)
    spelled_out = {one.parent for one in solutions}  # its sources may lie beside it
    found = [_read(one) for one in visible if one.suffix == ".py" and one.is_file() and one.parent not in spelled_out]
    helpers = {one.origin.with_name(name) for one in found if one.origin for name in one.files if name != _ENTRY}
    yield from (one for one in found if one.origin not in helpers or _DEFINES_ENTRY.search(one.files[_ENTRY]))


def _read(file: Path) -> FoundCandidate:
    if file.suffix == ".json":
        return _solution(file)
    if file.suffix != ".py":
        raise BadInput(f"a candidate is a .py file, a solution's .json file or a folder of them, not {file}")
    files = {_ENTRY: file.read_bytes()}
    unread = list(files.values())
    while unread:  # it brings the files beside it that it imports or names
        text = unread.pop().decode(errors="replace")
        modules = re.findall(r"^\s*(?:import|from) (\w+)", text, re.MULTILINE)
        named = [one for one in re.findall(r"[\w.-]{1,200}\.\w+(?=[\"'])", text) if Path(one).suffix in NATIVE_SUFFIXES]
        for name in {*(f"{module}.py" for module in modules), *named} - {*files, file.name}:
            if file.with_name(name).is_file():
                files[name] = file.with_name(name).read_bytes()
                unread.append(files[name])
    return _python(file.stem, files, file)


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
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise BadInput(f"{file} is not a solution as SOL-ExecBench has them: {cause}") from None
