"""Reads problems: KernelBench's files and SOL-ExecBench's definitions, alone or in folders. It runs none of them."""

import ast
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import simpleeval

from farm.adapters.candidates.manifest import FOLDER, Problem
from farm.errors import BadInput
from farm.sources.bundle import digest_of

DEFINITION, _WORKLOADS = "definition.json", "workload.jsonl"
_OF_KERNELBENCH = ("Model", "get_inputs", "get_init_inputs")


@dataclass(frozen=True)
class FoundProblem:
    name: str
    problem: Problem  # without candidates
    points: list[dict[str, Any]]
    folder_names: tuple[str, ...]  # that its candidates may lie under
    number: tuple[int | None, int] | None = None  # KernelBench's level, if that is known, and its number there
    files: dict[str, bytes] = field(default_factory=dict)  # for the bundle
    origin: Path | None = None


def find_problems(path: Path, dtype: str | None) -> list[FoundProblem]:
    if not path.exists():
        raise BadInput(f"there is no problem {path}")
    definitions = sorted(path.rglob(DEFINITION)) if path.is_dir() else [path] * (path.suffix == ".json")
    if definitions and dtype:
        raise BadInput(f"{definitions[0]} gives its own dtypes, so leave out --dtype")
    if definitions:
        return [_definition(one) for one in definitions]
    if not path.is_dir():
        return [kernelbench_problem(read_text(path), dtype, path)]
    texts = {file: read_text(file) for file in sorted(path.rglob("*.py"), key=_in_natural_order)}
    files = [file for file, text in texts.items() if "get_init_inputs" in text and "ModelNew" not in text]
    if not files:
        raise BadInput(f"{path} holds no problem: no file with Model and get_inputs, and no {DEFINITION}")
    return [kernelbench_problem(texts[file], dtype, file) for file in files]


def kernelbench_problem(text: str, dtype: str | None, file: Path = Path("problem")) -> FoundProblem:
    text = text.removeprefix("\ufeff")
    try:
        nodes = list(ast.walk(ast.parse(text, str(file))))
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{file}: {error}") from None
    names = {getattr(node, field, None) for node in nodes for field in ("name", "id", "asname")}
    if missing := [name for name in _OF_KERNELBENCH if name not in names]:
        hint = " If it has a @farm.benchmark, name that in a TOML matrix." if "farm" in names else ""
        raise BadInput(f"{file} is no problem of KernelBench: it lacks {', '.join(missing)}.{hint}")
    level, number = re.fullmatch(r"level_?(\d+)", file.absolute().parent.name), re.match(r"(\d+)_", file.name)
    return FoundProblem(
        f"{level[0]}/{file.stem}" if level else file.stem,
        Problem("kernelbench", {}, text),
        [{"dtype": dtype or "float32"}],
        (file.stem,),
        (int(level[1]) if level else None, int(number[1])) if number else None,
        origin=file,
    )


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{file}: it is not UTF-8 text; save it as UTF-8") from None


def _definition(file: Path) -> FoundProblem:
    try:
        given, files = json.loads(read_text(file)), dict[str, bytes]()
        workloads = [json.loads(line) for line in read_text(file.with_name(_WORKLOADS)).splitlines() if line.strip()]
        definition = {key: given[key] for key in ("inputs", "outputs")} | {
            "custom_inputs_entrypoint": given.get("custom_inputs_entrypoint"),
            "workloads": {
                str(one["uuid"]): {
                    "axes": _axes(given["axes"], one["axes"]),
                    "inputs": _inputs(one["inputs"], file, files),
                }
                for one in workloads
            },
        }
        points = [one["axes"] | {"workload": str(one["uuid"])} for one in workloads]
        problem = Problem("sol", {}, str(given["reference"]), definition)
        return FoundProblem(
            str(given["name"]), problem, points, (file.absolute().parent.name, given["name"]), None, files
        )
    except (ValueError, TypeError, KeyError, AttributeError, SyntaxError, simpleeval.InvalidExpression) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise BadInput(f"{file} or its workloads are not as SOL-ExecBench has them: {cause}") from None


def _axes(declared: dict[str, Any], given: dict[str, int]) -> dict[str, int]:
    axes = {
        name: one["value"] if one["type"] == "const" else given[name]
        for name, one in declared.items()
        if one["type"] != "expr"
    }
    for name, one in declared.items():
        if one["type"] == "expr":
            axes[name] = int(simpleeval.simple_eval(one["expression"], names=axes))
    return axes


def _inputs(given: dict[str, Any], definition: Path, files: dict[str, bytes]) -> dict[str, Any]:
    """A stored tensor's file is looked for beside the definition and above it, and joins `files`."""
    inputs = dict(given)
    for name, one in given.items():
        if one["type"] == "safetensors":
            places = (folder / one["path"] for folder in definition.absolute().parents)
            if (found := next((place for place in places if place.is_file()), None)) is None:
                raise BadInput(f"{definition}: its workloads need {one['path']}, which is not beside or above it")
            content = found.read_bytes()
            inputs[name] = one | {"path": f"{FOLDER}/{digest_of({'': content})}.safetensors"}
            files[inputs[name]["path"]] = content
    return inputs


def _in_natural_order(file: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), str(file))
