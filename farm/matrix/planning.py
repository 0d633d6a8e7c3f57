"""Plans a run: reads the matrix, freezes and imports its benchmarks, checks everything, then expands."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from farm.errors import unknown
from farm.matrix.benchmarks import (
    Described,
    FrozenBenchmark,
    Notify,
    description_of,
    freeze_benchmarks,
    providers_lacking,
    with_removed_providers,
)
from farm.matrix.expand import Expansion, Point
from farm.matrix.from_script import describe_script, device_settings, matrix_of
from farm.matrix.limits import enforce_limits
from farm.matrix.overrides import Override, parse_override
from farm.matrix.plan import Plan
from farm.matrix.schema import Bench, Matrix, read_matrices
from farm.matrix.text import find_matrices
from farm.matrix.variants import against as variants_against
from farm.matrix.variants import freeze_variants
from farm.records import Case, Suite
from farm.sources.describe import Description, Settings, describe
from farm.sources.resolve import resolve

Meanwhile = Callable[[], None]


def plan_run(
    matrix_name: str,
    settings: Sequence[str] = (),
    notify: Notify = print,
    meanwhile: Callable[[], None] = lambda: None,
    against: str | None = None,
    gpus: str | None = None,
) -> Plan:
    """`meanwhile` is called while the benchmarks are being imported. A script is imported on one of `gpus`."""
    paths = find_matrices(matrix_name)
    overrides = [parse_override(setting) for setting in settings]
    for key, count in Counter(override.key for override in overrides).items():
        if count > 1:
            notify(f"Only the last --set {key} counts. For several values, write --set {key}=A,B.")
    is_script = paths[0].suffix == ".py"
    device = device_settings(gpus) if is_script else ()
    with ThreadPoolExecutor(max_workers=4) as pool:
        described = functools.cache(lambda code: pool.submit(describe, code, device))
        if is_script:
            matrix, benchmarks, descriptions = _read_script(paths[0], against, device, notify, meanwhile, described)
        else:
            matrix, benchmarks, descriptions = _read_toml(paths, against, overrides, notify, meanwhile, described)
    applied = [_overridden(bench, one, overrides) for bench, one in zip(matrix.benches, descriptions, strict=True)]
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

    plan = Plan(matrix.name, matrix.place.text, list(settings))
    for bench, benchmark, description, expansion in tables:
        baseline = bench.baseline or (description.reference if description else None)
        models: Sequence[str | None] = bench.gpus or [None]
        code, attribute, variants = benchmark.code, benchmark.attribute, tuple(benchmark.variants)
        location = f"{code.entry or code.source.module}:{attribute}"
        suites = [
            Suite(benchmark.name, attribute, code.source, bench.measure, model, baseline, location, variants)
            for model in models
        ]
        points = expansion.points(notify)
        if variants:
            points = _in_each_variant(points, providers_lacking(benchmark, expansion.providers, described, notify))
        if description and description.plot:
            plan.plots[benchmark.name] = description.plot.looks
        if not plan.add(suites, points) and len(benches) > 1:
            notify(f"{bench.place}: `where` and `exclude` leave no cases")
        plan.bundles |= {one.bundle.digest: one.bundle for one in benchmark.variants.values() or [code] if one.bundle}
    if plan.shadowed:
        notify(
            f"{matrix.place}: {plan.shadowed:,} cases stand in two tables that differ in `measure` or baseline. "
            "A case runs once, with the first table's; submit a run for each."
        )
    if not plan.cases:
        raise matrix.place.error("`where` and `exclude` leave no cases")
    return plan


def _read_toml(
    paths: list[Path],
    against: str | None,
    overrides: list[Override],
    notify: Notify,
    meanwhile: Meanwhile,
    described: Described,
) -> tuple[Matrix, list[FrozenBenchmark], list[Description | None]]:
    matrix = _with_variants(read_matrices(paths), against)
    # Importing takes seconds, so whatever can be refused without it is refused first.
    enforce_limits(matrix, [_overridden(bench, None, overrides)[0] for bench in matrix.benches], None)
    benchmarks = freeze_benchmarks(matrix, notify)
    for code in (code for one in benchmarks for code in (one.code, *one.variants.values())):
        described(code)
    meanwhile()
    providers_are_set = any(one.sets_providers for one in overrides)
    descriptions = [
        description_of(bench, benchmark, described(benchmark.code), providers_are_set, notify)
        for bench, benchmark in zip(matrix.benches, benchmarks, strict=True)
    ]
    return matrix, benchmarks, descriptions


def _read_script(
    path: Path, against: str | None, device: Settings, notify: Notify, meanwhile: Meanwhile, described: Described
) -> tuple[Matrix, list[FrozenBenchmark], list[Description | None]]:
    folder = path.absolute().parent
    with ThreadPoolExecutor(max_workers=1) as pool:
        importing = pool.submit(describe_script, resolve(path.name, folder), device, notify)
        meanwhile()
    code, found = importing.result()
    matrix = _with_variants(matrix_of(path, found), against)
    variants = freeze_variants(matrix.variants, code, folder, [], notify)
    for one in variants.values():
        described(one)
    plots = {attribute: one.plot for attribute, one in found.items() if one.plot}
    for notice in {plot.notice for plot in plots.values() if plot.notice}:
        notify(f"{path}: {notice}")
    return (
        matrix,
        [FrozenBenchmark(plot.name, name, code, variants) for name, plot in plots.items()],
        list(found.values()),
    )


def _with_variants(matrix: Matrix, against: str | None) -> Matrix:
    if against is None:
        return matrix
    if matrix.variants:
        raise matrix.place.error("it has [[variant]] tables of its own, so leave out --against")
    return replace(matrix, variants=variants_against(against))


def _in_each_variant(points: Iterator[Point], lacking: dict[str, set[str]]) -> Iterator[Point]:
    for params, cases in points:
        every = (Case(one.provider, one.mode, one.config, name) for one in cases for name in lacking)
        yield params, tuple(case for case in every if case.provider not in lacking[case.variant])


def _overridden(
    bench: Bench, description: Description | None, overrides: Sequence[Override]
) -> tuple[Bench, list[Override]]:
    names = _settable(bench, description)
    takes_any = description is not None and description.takes_other_parameters
    used = [override for override in overrides if takes_any or override.applies_to(names)]
    for override in used:
        bench = override.apply(bench)
    return bench, used


def _with_own_providers(benches: list[Bench], descriptions: list[Description | None]) -> list[Bench]:
    """Each table loses the names that only other benchmarks have. One that none has stays, to be refused."""
    known = {name for one in descriptions if one for name in one.providers}
    narrowed = []
    for bench, description in zip(benches, descriptions, strict=True):
        foreign = known - set(description.providers) if description else set()
        narrowed.append(replace(bench, providers=[name for name in bench.providers or [] if name not in foreign]))
    return narrowed


def _settable(bench: Bench, description: Description | None) -> list[str]:
    declared = [parameter.name for parameter in (description.parameters if description else [])]
    return [*bench.axis_names, *declared, *bench.tune_names]


def _require_overrides_used(
    overrides: list[Override], applied: list[tuple[Bench, list[Override]]], descriptions: list[Description | None]
) -> None:
    names = [name for (bench, _), one in zip(applied, descriptions, strict=True) for name in _settable(bench, one)]
    for override in overrides:
        if not any(override in used for _, used in applied):
            missing = next((name for name in override.axis.names if name not in names), override.key)
            raise override.axis.place.error(unknown("axis", missing, [*names, "provider", "mode"]))
