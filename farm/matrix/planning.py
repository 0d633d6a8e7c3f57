"""Plans a run: reads the matrix, freezes and imports its benchmarks, checks everything, then expands."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from farm.adapters.interface import Description
from farm.errors import BadInput, unknown
from farm.matrix.autotuned import with_own_lists
from farm.matrix.benchmarks import (
    FrozenBenchmark,
    Notify,
    providers_lacking,
    with_removed_providers,
)
from farm.matrix.expand import Expansion, Point
from farm.matrix.limits import enforce_limits
from farm.matrix.meanwhile import NOTHING, Meanwhile
from farm.matrix.overrides import Override, overridden, settable
from farm.matrix.plan import Plan
from farm.matrix.readers import Reader, ReadMatrix
from farm.matrix.request import GivenFiles, Request, written
from farm.matrix.schema import Bench
from farm.records import SCRIPT, Case, Measure, Search, Suite
from farm.sources.describe import Describer
from farm.sources.setups.once import Attempt


def plan_run(
    request: Request, notify: Notify, meanwhile: Meanwhile = NOTHING, describer: Describer | None = None
) -> Plan:
    """A `describer` is left ready for the next plan."""
    overrides = request.overrides
    for key, count in Counter(override.key for override in overrides).items():
        if count > 1:
            notify(f"Only the last --set {key} counts. For several values, write --set {key}=A,B.")
    kept, describer = int(describer is not None), describer or Describer()
    try:
        with (
            written(request.files) as files,
            ThreadPoolExecutor(_imports_at_once()) as imports,
            closing(Attempt(notify)) as attempt,
        ):
            read = Reader(request, files, describer, attempt, imports, notify, meanwhile).read()
            plan = _expanded(read, overrides, files, notify)
            if request.start_from and not any(suite.search for suite in plan.suites):
                raise read.matrix.place.error("it has no `search` to start from an earlier run; --reuse copies rows")
            return replace(plan, reuse=request.reuse, start_from=request.start_from)
    finally:
        describer.close(kept)


def _imports_at_once() -> int:
    """Each takes a process that imports torch, which gains nothing without a core of its own."""
    return min(4, len(os.sched_getaffinity(0)))


def _expanded(read: ReadMatrix, overrides: Sequence[Override], files: GivenFiles, notify: Notify) -> Plan:
    matrix, benchmarks, described = read.matrix, read.benchmarks, read.described
    descriptions = list(read.descriptions)
    if overrides and not benchmarks:
        raise BadInput("--set changes a matrix or a perf_report plot. Give this script its own arguments, after --.")
    pairs = zip(matrix.benches, descriptions, strict=True)
    applied = [overridden(with_own_lists(bench, one), one, overrides) for bench, one in pairs]
    _require_overrides_used(overrides, applied, descriptions)
    benches = [bench for bench, _ in applied]
    if any(one.sets_providers for one in overrides):
        benches = _with_own_providers(benches, descriptions)
    else:
        for index, benchmark in enumerate(benchmarks):
            benches[index], descriptions[index] = with_removed_providers(
                benches[index], benchmark, descriptions[index], described
            )
    tables = [
        (bench, benchmark, description, Expansion(bench, description, used))
        for bench, benchmark, description, (_, used) in zip(benches, benchmarks, descriptions, applied, strict=True)
        if bench.providers != []
    ]
    enforce_limits(matrix, [bench for bench, *_ in tables], [len(expansion.providers) for *_, expansion in tables])

    plan = Plan(matrix.name, matrix.place.text, [override.text for override in overrides], run_id=read.run_id)
    for bench, benchmark, description, expansion in tables:
        baseline = bench.baseline or (description.reference if description else None)
        models: Sequence[str | None] = bench.gpus or [None]
        suites = [_suite(benchmark, bench.measure, files, model, baseline, expansion.search) for model in models]
        if description and not benchmark.variants:  # a variant's code may be another
            hashes = {name: description.code_hashes[name] for name in bench.tune if name in description.code_hashes}
            plan.note_code_hashes(benchmark.name, hashes)
        points = expansion.points(notify)
        if benchmark.variants:
            points = _in_each_variant(points, providers_lacking(benchmark, expansion.providers, described, notify))
        if description and description.plot:
            plan.plots[benchmark.name] = description.plot.looks
        if not plan.add(suites, points, read.weights.get(bench.place)) and len(benches) > 1:
            notify(f"{bench.place}: {_why_empty([bench], overrides)}")
    for script in read.scripts:
        cases = tuple(Case(SCRIPT, "fwd", variant=name) for name in [one.name for one in script.variants] or [""])
        plan.add([_suite(script, read.measure, files)], [({}, cases)])
    for benchmark in (*(benchmark for _, benchmark, *_ in tables), *read.scripts):
        codes = benchmark.variants.values() or [benchmark.code]
        plan.bundles |= {one.bundle.digest: one.bundle for one in codes if one.bundle}
    if plan.shadowed:
        notify(
            f"{matrix.place}: {plan.shadowed:,} cases stand in two tables that differ in `measure` or baseline. "
            "A case runs once, with the first table's; submit a run for each."
        )
    if not plan.cases:
        raise matrix.place.error(_why_empty(benches, overrides))
    return plan


def _why_empty(benches: Sequence[Bench], overrides: Sequence[Override]) -> str:
    settings = " ".join(f"--set {override.text}" for override in overrides)
    if settings and any(bench.include for bench in benches):
        return f"{settings} leaves no cases, since it drops each entry of `include` that has other values"
    return "`where` and `exclude` leave no cases" + (f" with {settings}" if settings else "")


def _suite(
    benchmark: FrozenBenchmark,
    measure: Measure,
    files: GivenFiles,
    model: str | None = None,
    baseline: str | None = None,
    search: Search | None = None,
) -> Suite:
    code, attribute, variants = benchmark.code, benchmark.attribute, tuple(benchmark.variants)
    is_given = bool(files.names and code.entry and code.entry.is_relative_to(files.folder))
    entry = code.entry.relative_to(files.folder) if code.entry and is_given else code.entry
    location = f"{entry or code.source.module}:{attribute}"
    return Suite(benchmark.name, attribute, code.source, measure, model, baseline, location, variants, search=search)


def _in_each_variant(points: Iterator[Point], lacking: dict[str, set[str]]) -> Iterator[Point]:
    for params, cases in points:
        every = (Case(one.provider, one.mode, one.config, name) for one in cases for name in lacking)
        yield params, tuple(case for case in every if case.provider not in lacking[case.variant])


def _with_own_providers(benches: list[Bench], descriptions: list[Description | None]) -> list[Bench]:
    """Each table loses the names that only other benchmarks have. One that none has stays, to be refused."""
    known = {name for one in descriptions if one for name in one.providers}
    narrowed = []
    for bench, description in zip(benches, descriptions, strict=True):
        foreign = known - set(description.providers) if description else set()
        narrowed.append(replace(bench, providers=[name for name in bench.providers or [] if name not in foreign]))
    return narrowed


def _require_overrides_used(
    overrides: Sequence[Override], applied: list[tuple[Bench, list[Override]]], descriptions: list[Description | None]
) -> None:
    names = [name for (bench, _), one in zip(applied, descriptions, strict=True) for name in settable(bench, one)]
    for override in overrides:
        if not any(override in used for _, used in applied):
            missing = next((name for name in override.axis.names if name not in names), override.key)
            raise override.axis.place.error(unknown("axis", missing, [*names, "provider", "mode"]))
