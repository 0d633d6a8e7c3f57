"""Plans a run: reads the matrix, freezes and imports its benchmarks, checks everything, then expands."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from farm.errors import BadInput, unknown
from farm.matrix.expand import Expansion
from farm.matrix.overrides import CASE_KEYS, Override, parse_override
from farm.matrix.plan import Plan
from farm.matrix.schema import Bench, Matrix, read_matrix
from farm.matrix.text import find_matrix
from farm.records import Suite
from farm.sources.describe import CannotImportHere, Description, describe
from farm.sources.resolve import Code, resolve, split_reference

MAX_CASES = 5_000_000

Notify = Callable[[str], None]


@dataclass(frozen=True)
class _Benchmark:
    name: str
    attribute: str
    code: Code


def plan_run(
    matrix_name: str, settings: Sequence[str] = (), notify: Notify = print, meanwhile: Callable[[], None] = lambda: None
) -> Plan:
    """`meanwhile` is called while the benchmarks are being imported."""
    matrix = read_matrix(find_matrix(matrix_name))
    overrides = [parse_override(setting) for setting in settings]
    # Importing takes seconds, so whatever can be refused without it is refused first.
    _enforce_limits(matrix, [_overridden(bench, None, overrides)[0] for bench in matrix.benches], None)
    benchmarks = _resolve_all(matrix)
    descriptions = _describe_all(matrix, benchmarks, overrides, notify, meanwhile)
    applied = [_overridden(bench, one, overrides) for bench, one in zip(matrix.benches, descriptions, strict=True)]
    _require_overrides_used(overrides, applied, descriptions)
    benches = [bench for bench, _ in applied]
    expansions = [Expansion(bench, one, used) for (bench, used), one in zip(applied, descriptions, strict=True)]
    _enforce_limits(matrix, benches, [len(expansion.providers) for expansion in expansions])

    plan = Plan(matrix.name, matrix.place.text, list(settings))
    for bench, benchmark, description, expansion in zip(benches, benchmarks, descriptions, expansions, strict=True):
        baseline = bench.baseline or (description.reference if description else None)
        models: Sequence[str | None] = bench.gpus or [None]
        code, attribute = benchmark.code, benchmark.attribute
        location = f"{code.entry or code.source.module}:{attribute}"
        suites = [
            Suite(benchmark.name, attribute, code.source, bench.measure, model, baseline, location) for model in models
        ]
        if not plan.add(suites, expansion.points(notify)) and len(benches) > 1:
            notify(f"{bench.place}: `where` and `exclude` leave no cases")
        if bundle := code.bundle:
            plan.bundles[bundle.digest] = bundle
    if plan.shadowed:
        notify(
            f"{matrix.place}: {plan.shadowed:,} cases stand in two tables that differ in `measure` or baseline. "
            "A case runs once, with the first table's; submit a run for each."
        )
    if not plan.cases:
        raise matrix.place.error("`where` and `exclude` leave no cases")
    return plan


def _overridden(
    bench: Bench, description: Description | None, overrides: Sequence[Override]
) -> tuple[Bench, list[Override]]:
    names = _settable(bench, description)
    takes_any = description is not None and description.takes_other_parameters
    used = [override for override in overrides if takes_any or override.applies_to(names)]
    for override in used:
        bench = override.apply(bench)
    return bench, used


def _settable(bench: Bench, description: Description | None) -> list[str]:
    return bench.axis_names + [parameter.name for parameter in (description.parameters if description else [])]


def _require_overrides_used(
    overrides: list[Override], applied: list[tuple[Bench, list[Override]]], descriptions: list[Description | None]
) -> None:
    names = [name for (bench, _), one in zip(applied, descriptions, strict=True) for name in _settable(bench, one)]
    for override in overrides:
        if not any(override in used for _, used in applied):
            missing = next((name for name in override.axis.names if name not in names), override.key)
            raise override.axis.place.error(unknown("axis", missing, [*names, "provider", "mode"]))


def _enforce_limits(matrix: Matrix, benches: list[Bench], providers: list[int] | None) -> None:
    providers = providers or [len(bench.providers or "?") for bench in benches]
    counts = [bench.most_cases(count) for bench, count in zip(benches, providers, strict=True)]
    if sum(counts) > MAX_CASES:
        largest = benches[counts.index(max(counts))]
        sizes = " × ".join(f"{axis.length:,} {','.join(axis.names)}" for axis in largest.axes)
        raise matrix.place.error(
            f"it has {sum(counts):,} cases before `where` and `exclude`, and the limit is {MAX_CASES:,}. "
            f"Split it into runs. The largest table has {sizes}."
        )
    for bench, count in zip(benches, counts, strict=True):
        if bench.where:
            bench.where.require_affordable(count)


def _resolve_all(matrix: Matrix) -> list[_Benchmark]:
    # One file is frozen once, with the `sources` of all its tables, so that its rows have one source hash.
    references = []
    sources: dict[str, list[str]] = {}
    for bench in matrix.benches:
        with (bench.place / "benchmark").blamed():
            references.append(split_reference(bench.benchmark))
        sources.setdefault(references[-1][1], []).extend(bench.sources)
    codes: dict[str, Code] = {}
    benchmarks: list[_Benchmark] = []
    for bench, (name, where, attribute) in zip(matrix.benches, references, strict=True):
        with (bench.place / "benchmark").blamed():
            if where not in codes:
                codes[where] = resolve(where, matrix.place.file.absolute().parent, sources[where])
            if any(other.name == name and other.code.source != codes[where].source for other in benchmarks):
                raise BadInput(f"another benchmark is named {name!r} too, so their rows would mix; rename one")
        benchmarks.append(_Benchmark(name, attribute, codes[where]))
    return benchmarks


def _describe_all(
    matrix: Matrix,
    benchmarks: list[_Benchmark],
    overrides: list[Override],
    notify: Notify,
    meanwhile: Callable[[], None],
) -> list[Description | None]:
    codes = {benchmark.code.source: benchmark.code for benchmark in benchmarks}
    with ThreadPoolExecutor(max_workers=4) as pool:
        imports = {source: pool.submit(describe, code) for source, code in codes.items()}
        meanwhile()
    providers_are_set = any(one.key in CASE_KEYS and one.key.startswith("provider") for one in overrides)
    return [
        _description(bench, benchmark, imports[benchmark.code.source], providers_are_set, notify)
        for bench, benchmark in zip(matrix.benches, benchmarks, strict=True)
    ]


def _description(
    bench: Bench,
    benchmark: _Benchmark,
    imported: Future[dict[str, Description]],
    providers_are_set: bool,
    notify: Notify,
) -> Description | None:
    place = bench.place / "benchmark"
    try:
        with place.blamed():
            found = imported.result()
    except CannotImportHere as reason:
        if bench.providers is None and not providers_are_set:
            raise place.error(
                f"it cannot be imported on this host: {reason}\nIf the workers can import it, spell out `providers`. "
                "If it is your own module, import it from beside the benchmark, or list it in `sources`."
            ) from None
        notify(f"{place}: it cannot be imported on this host, so the workers will check its names: {reason}")
        return None
    if benchmark.attribute not in found:
        hint = "" if found else ". Decorate a function with @farm.benchmark"
        raise place.error(unknown("benchmark", benchmark.attribute, found) + hint)
    return found[benchmark.attribute]
