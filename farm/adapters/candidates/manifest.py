"""The problems and candidates of a contest, as they travel in its bundle. Add fields with defaults."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

KIND = "contest"  # as `Source.runs_as`
FOLDER = "farm-contest"  # in the bundle
FILE = f"{FOLDER}/manifest.json"
REFERENCE, COMPILED = "torch", "compile"  # the names of a problem's own providers


@dataclass(frozen=True)
class Candidate:
    digest: str  # of its files, which lie in a folder of that name
    entry: str  # one of them
    function: str | None = None  # None: the one that its problem's kind asks for
    takes_outputs: bool = False  # after its inputs, and returns nothing
    build_flags: dict[str, list[str]] = field(default_factory=dict)  # of `cpp_extension.load`, if it is C++

    def files(self, bundle_folder: str) -> dict[Path, bytes]:
        folder = Path(bundle_folder, FOLDER, self.digest)
        return {one.relative_to(folder): one.read_bytes() for one in sorted(folder.rglob("*")) if one.is_file()}


@dataclass(frozen=True)
class Problem:
    kind: str  # kernelbench, sol or benchmark
    candidates: dict[str, Candidate]  # by name
    code: str = ""  # of its reference, or for a benchmark, its attribute
    definition: dict[str, Any] = field(default_factory=dict)  # of SOL-ExecBench, with its workloads


@dataclass(frozen=True)
class Rules:
    baseline: str | None = None  # None: the reference
    tolerance: float | None = None
    timeout_s: float = 300.0  # for each step of a candidate, such as its import or one call
    memory_bytes: int = 16 * 2**30  # of the host, for a candidate and all that it starts
    is_confined: bool = True


@dataclass(frozen=True)
class Manifest:
    problems: dict[str, Problem]  # by name
    rules: Rules

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def read(cls, bundle_folder: str) -> "Manifest":
        return cls.decode(Path(bundle_folder, FILE).read_bytes())

    @classmethod
    def decode(cls, encoded: bytes) -> "Manifest":
        found = json.loads(encoded)
        return cls({name: problem_from(one) for name, one in found["problems"].items()}, Rules(**found["rules"]))


def problem_from(fields: dict[str, Any]) -> Problem:
    candidates = {name: Candidate(**one) for name, one in fields["candidates"].items()}
    return replace(Problem(**fields), candidates=candidates)
