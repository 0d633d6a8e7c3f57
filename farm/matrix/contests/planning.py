"""Plans a contest: a case for each candidate at each point of its problem, and one for the baseline."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from farm.adapters.candidates import manifest
from farm.adapters.candidates.manifest import Manifest, Problem, Rules
from farm.api import BACKWARD_MODES
from farm.dtypes import dtype_name
from farm.errors import BadInput, unknown
from farm.matrix.contests.candidates import FoundCandidate, from_paths, from_texts
from farm.matrix.contests.pairing import paired
from farm.matrix.contests.problems import FoundProblem, find_problems, kernelbench_problem
from farm.matrix.meanwhile import Meanwhile
from farm.matrix.overrides import overrides_from
from farm.matrix.plan import Plan
from farm.matrix.planning import plan_run
from farm.matrix.request import GivenMatrix, Request
from farm.records import Case, Measure, Source, Suite, parsed
from farm.sources import bundle
from farm.sources.builtins import builtin_matrices

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_MODEL_DTYPES = ("float32", "bfloat16", "float16", "float64")
_STEPS_TIMED_OUT = 40  # a worker's step may hold this many of a sandbox's, each with a limit of its own


@dataclass(frozen=True)
class ContestRequest:
    problem: GivenMatrix  # or a problem's file, folder or text
    candidates: Mapping[str, str] | Paths
    dtype: str | None = None
    rules: Rules = Rules()  # noqa: RUF009, it is frozen


@dataclass(frozen=True)
class _Table:
    """A problem's suite before it has candidates, and its modes."""

    found: FoundProblem
    suite: Suite
    modes: Sequence[str]


def plan_contest(request: ContestRequest, notify: Callable[[str], None], meanwhile: Meanwhile) -> Plan:
    given, rules = request.candidates, request.rules
    paths = [given] if isinstance(given, str | os.PathLike) else given
    candidates = from_texts(given) if isinstance(given, Mapping) else from_paths(map(Path, paths))
    if not candidates:
        raise BadInput("there is no candidate to judge")
    plan, tables = _read_problems(request, notify, meanwhile)
    pairs = paired(list({table.found.name: table.found for table in tables}.values()), candidates, notify)
    tables = [table for table in tables if table.found.name in pairs]
    bundles = {
        source: _bundle(
            plan.bundles.get(source.bundle or ""),
            [one.found for one in tables if one.suite.source == source],
            pairs,
            rules,
        )
        for source in {table.suite.source for table in tables}
    }
    plan = Plan(plan.name, plan.matrix, plan.overrides, {one.digest: one for one in bundles.values()})
    for table in tables:
        suite, names = table.suite, [one.name for one in pairs[table.found.name]]
        if (baseline := rules.baseline or suite.baseline) is None:
            raise BadInput(f"{suite.benchmark} has no reference to judge candidates by")
        if clashes := {baseline, suite.baseline} & set(names):
            raise BadInput(f"a candidate is named {clashes.pop()}, as one of the problem's own providers is; rename it")
        source = msgspec.structs.replace(suite.source, bundle=bundles[suite.source].digest, runs_as=manifest.KIND)
        measure = msgspec.structs.replace(
            suite.measure, timeout=_STEPS_TIMED_OUT * rules.timeout_s, compile_ahead=baseline == manifest.COMPILED
        )
        suite = Suite(
            suite.benchmark, suite.benchmark, source, measure, suite.gpu_model, baseline, manifest.KIND, is_contest=True
        )
        cases = tuple(Case(name, mode) for mode in table.modes for name in (baseline, *names))
        plan.add([suite], ((point, cases) for point in table.found.points))
    return plan


def _read_problems(
    request: ContestRequest, notify: Callable[[str], None], meanwhile: Meanwhile
) -> tuple[Plan, list[_Table]]:
    given = request.problem
    try:
        dtype = None if request.dtype is None else dtype_name(request.dtype)
    except ValueError as error:
        raise BadInput(str(error)) from None
    is_text = isinstance(given, str) and "\n" in given
    is_built_in = not is_text and isinstance(given, str) and given in builtin_matrices() and not Path(given).exists()
    if not isinstance(given, str | os.PathLike) or is_built_in or (not is_text and Path(given).suffix == ".toml"):
        plan = plan_run(Request(given, overrides_from({"dtype": dtype} if dtype else {})), notify, meanwhile)
        return plan, list(_tables_of(plan))
    if dtype not in (None, *_MODEL_DTYPES):
        raise BadInput(f"a model's dtype is one of {', '.join(_MODEL_DTYPES)}, not {dtype}")
    problems = [kernelbench_problem(str(given), dtype)] if is_text else find_problems(Path(given), dtype)
    if request.rules.baseline not in (None, *(choices := [manifest.REFERENCE, manifest.COMPILED])):
        raise BadInput(unknown("baseline", request.rules.baseline, choices))
    meanwhile.without_head_start()
    suites = (Suite(one.name, "", Source(""), Measure(), baseline=manifest.REFERENCE) for one in problems)
    tables = [_Table(one, suite, ["inference"]) for one, suite in zip(problems, suites, strict=True)]
    return Plan("problem" if is_text else Path(given).absolute().stem, "", []), tables


def _tables_of(plan: Plan) -> Iterator[_Table]:
    groups = list(plan.groups())
    for index, suite in enumerate(plan.suites):
        own = [group for group in groups if group.suite == index]
        modes = list(dict.fromkeys(case.mode for group in own for case in group.cases))
        if suite.variants or set(modes) & set(BACKWARD_MODES) or suite.measure.timer == "graph":
            raise BadInput(
                f"{suite.benchmark}: candidates are judged in the modes fwd and inference, with no variants or graphs"
            )
        if suite.source.setup:
            raise BadInput(f"{suite.benchmark}: candidates are judged with no `requirements` or `build`")
        points = [parsed(params) for params in dict.fromkeys(group.params for group in own)]
        yield _Table(
            FoundProblem(suite.benchmark, Problem("benchmark", {}, suite.attribute), points, (suite.benchmark,)),
            suite,
            modes,
        )


def _bundle(
    frozen: bundle.Bundle | None, problems: list[FoundProblem], pairs: dict[str, list[FoundCandidate]], rules: Rules
) -> bundle.Bundle:
    files, listed = bundle.contents_of(frozen) if frozen else {}, {}
    for found in problems:
        listed[found.name] = replace(found.problem, candidates={one.name: one.candidate for one in pairs[found.name]})
        files |= found.files
        for one in pairs[found.name]:
            files |= {f"{manifest.FOLDER}/{one.candidate.digest}/{name}": text for name, text in one.files.items()}
    return bundle.pack(files | {manifest.FILE: Manifest(listed, rules).encode()})
