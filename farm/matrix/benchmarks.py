"""The benchmarks that a matrix names: their frozen code, and what importing it tells."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from farm.adapters.interface import Description
from farm.errors import BadInput, unknown
from farm.matrix.request import GivenFiles
from farm.matrix.schema import Bench, Matrix
from farm.matrix.variants import freeze_variants, with_setup
from farm.records import Variant
from farm.sources.describe import CannotImportHere, CannotSetUpHere
from farm.sources.resolve import Code, resolve, split_reference
from farm.sources.revisions import resolve_at
from farm.text.words import some_of

_Origin = tuple[str, Path]  # a file or a module, and the folder of the matrix that names it
Notify = Callable[[str], None]
Described = Callable[[Code], Future[dict[str, Description]]]  # imports each code once, in the background


@dataclass(frozen=True)
class FrozenBenchmark:
    name: str
    attribute: str
    code: Code
    variants: dict[Variant, Code]


def freeze_benchmarks(matrix: Matrix, files: GivenFiles, notify: Notify) -> list[FrozenBenchmark]:
    # One file is frozen once, with the `sources` of all its tables, so that its rows have one source hash.
    references = []
    sources: dict[_Origin, list[str]] = {}
    for bench in matrix.benches:
        with (bench.place / "benchmark").blamed():
            name, where, attribute = split_reference(bench.benchmark)
        origin = where, files.folder if files.holds(where) else bench.place.file.absolute().parent
        references.append((name, origin, attribute))
        sources.setdefault(origin, []).extend([str(files.folder)] if files.holds(where) else bench.sources)
    if files.names and not any(files.holds(where) for where, _ in sources):
        raise matrix.place.error(
            f"no benchmark is in the given files ({some_of(sorted(files.names))}), so they would not be used"
        )
    codes: dict[_Origin, Code] = {}
    variants: dict[_Origin, dict[Variant, Code]] = {}
    described: dict[_Origin, Code] = {}
    benchmarks: list[FrozenBenchmark] = []
    for bench, (name, origin, attribute) in zip(matrix.benches, references, strict=True):
        with (bench.place / "benchmark").blamed():
            if origin not in codes:
                codes[origin] = resolve(*origin, sources[origin])
            code = codes[origin]
            if any(other == name and codes.get(there, code).source != code.source for other, there, _ in references):
                raise BadInput(f"another benchmark is named {name!r} too, so their rows would mix; rename one")
        if origin not in variants:
            variants[origin] = freeze_variants(matrix.variants, code, origin[1], sources[origin], notify, matrix.setup)
            described[origin] = _working_tree(matrix, code, variants[origin], origin[1], sources[origin])
        benchmarks.append(FrozenBenchmark(name, attribute, described[origin], variants[origin]))
    return benchmarks


def _working_tree(matrix: Matrix, code: Code, variants: dict[Variant, Code], folder: Path, sources: list[str]) -> Code:
    """It is described as it was frozen, with the packages that it needs."""
    pairs = zip(matrix.variants, variants.values(), strict=True)
    if own := next((frozen for wanted, frozen in pairs if wanted.rev is None), None):
        return own
    if matrix.setup.build:
        with (matrix.place / "build").blamed():
            code = resolve_at(code, None, folder, sources, lambda _: None, is_built=True)
    return with_setup(code, matrix.setup)


def description_of(
    bench: Bench,
    benchmark: FrozenBenchmark,
    described: Described,
    providers_are_set: bool,
    notify: Notify,
) -> Description | None:
    place = bench.place / "benchmark"
    try:
        with place.blamed():
            found = _imported(benchmark, described)
    except CannotImportHere as reason:
        if bench.providers is None and not providers_are_set:
            hint = "If the workers can import it, spell out `providers`."
            if not isinstance(reason, CannotSetUpHere):
                hint += (
                    " If it is your own module, import it from beside the benchmark, or list it in `sources`."
                    " If it is a package, list it in `requirements`."
                )
            raise place.error(f"it cannot be imported on this host: {reason}\n{hint}") from None
        notify(f"{place}: it cannot be imported on this host, so the workers will check its names: {reason}")
        return None
    if benchmark.attribute not in found:
        hint = "" if found else ". Decorate a function with @farm.benchmark"
        raise place.error(unknown("benchmark", benchmark.attribute, found) + hint)
    return found[benchmark.attribute]


def _imported(benchmark: FrozenBenchmark, described: Described) -> dict[str, Description]:
    """If the working tree lacks something, a variant that installs or builds that stands in for it."""
    try:
        return described(benchmark.code).result()
    except CannotImportHere:
        for code in (code for code in benchmark.variants.values() if code.source.setup):
            with suppress(BadInput, CannotImportHere):
                return described(code).result()
        raise


def with_removed_providers(
    bench: Bench, benchmark: FrozenBenchmark, description: Description | None, described: Described
) -> tuple[Bench, Description | None]:
    """A provider that only another revision has runs there, so that the comparison can miss it."""
    if description is None or description.plot:
        return bench, description
    names = dict.fromkeys(description.providers)
    for code in benchmark.variants.values():
        with suppress(BadInput, CannotImportHere, KeyError):
            names |= dict.fromkeys(described(code).result()[benchmark.attribute].providers)
    removed = list(names)[len(description.providers) :]
    listed = bench.providers and list(dict.fromkeys([*bench.providers, *removed]))
    return replace(bench, providers=listed), replace(description, providers=list(names))


def providers_lacking(
    benchmark: FrozenBenchmark, wanted: Sequence[str], described: Described, notify: Notify
) -> dict[str, set[str]]:
    """By variant. One that cannot be imported here lacks none, and its rows will say what is wrong."""
    lacking = {}
    for variant, code in benchmark.variants.items():
        attribute = benchmark.attribute if variant.source.plot is None else variant.source.plot
        try:
            found = described(code).result().get(attribute)
        except (BadInput, CannotImportHere):
            lacking[variant.name] = set[str]()
            continue
        lacking[variant.name] = {name for name in wanted if not found or name not in found.providers}
        if lacking[variant.name]:
            notify(f"The variant {variant.name} has no {benchmark.name} {', '.join(sorted(lacking[variant.name]))}.")
    return lacking
