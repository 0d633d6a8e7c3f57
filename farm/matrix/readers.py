"""From a request to a matrix and its benchmarks. A TOML matrix names its cases, and a script has its own."""

import functools
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from farm.adapters.interface import Description
from farm.adapters.perf_report import attribute_for
from farm.adapters.timed_calls.messages import BESIDE_PLOTS
from farm.errors import BadInput
from farm.matrix.benchmarks import Described, FrozenBenchmark, Notify, description_of, freeze_benchmarks
from farm.matrix.from_script import (
    FoundScript,
    ReadScript,
    device_settings,
    find_scripts,
    read_script,
    table_of,
    with_distinct_names,
)
from farm.matrix.limits import enforce_limits
from farm.matrix.meanwhile import Meanwhile
from farm.matrix.overrides import overridden
from farm.matrix.plot_variants import plots_in_variants, variants_with_calls
from farm.matrix.request import GivenFiles, Request
from farm.matrix.schema import Matrix, matrix_from, read_matrices
from farm.matrix.text import Place, find_matrices, read_mapping
from farm.matrix.variants import against, freeze_variants
from farm.matrix.weights import Weights, weights_of
from farm.records import SCRIPT, Measure, Suite, Variant
from farm.sources.describe import Describer, Settings, circumstances
from farm.sources.resolve import Code, as_script
from farm.sources.scripts import defines_plots
from farm.sources.setups.once import Attempt


@dataclass(frozen=True)
class ReadMatrix:
    """Each list has an entry for each table."""

    matrix: Matrix
    benchmarks: list[FrozenBenchmark]
    descriptions: list[Description | None]
    described: Described
    scripts: list[FrozenBenchmark] = field(default_factory=list)  # that run whole, and have no table
    measure: Measure = field(default_factory=Measure)  # of those
    run_id: str | None = None
    weights: dict[Place, Weights] = field(default_factory=dict)  # of the tables that have any


@dataclass(frozen=True)
class Reader:
    request: Request
    files: GivenFiles
    describer: Describer
    attempt: Attempt  # at installing and building what they need
    imports: Executor
    notify: Notify
    meanwhile: Meanwhile

    def read(self) -> ReadMatrix:
        given = self.request.matrix
        if isinstance(given, Mapping):
            return self._read_tables(matrix_from(*read_mapping(given)))
        if not isinstance(given, str | os.PathLike):
            raise BadInput(f"a matrix is a path, a built-in's name or a dict, not a {type(given).__name__}")
        name = os.fspath(given)
        paths = [self.files.folder / name] if name in self.files.names else find_matrices(name)
        if paths[0].suffix == ".py" or paths[0].is_dir():
            return self._read_scripts(paths[0])
        return self._read_tables(read_matrices(paths))

    def _read_tables(self, matrix: Matrix) -> ReadMatrix:
        if self.request.script:
            raise BadInput("arguments after --, --timed-by and --timeout are for scripts; a matrix has keys of its own")
        matrix, overrides, described = self._with_variants(matrix), self.request.overrides, self._in_background(())
        # Importing takes seconds, so whatever can be refused without it is refused first.
        enforce_limits(matrix, [overridden(bench, None, overrides)[0] for bench in matrix.benches], None)
        benchmarks = freeze_benchmarks(matrix, self.files, self.notify)
        for code in (code for one in benchmarks for code in (one.code, *one.variants.values())):
            described(code)
        self.meanwhile.without_head_start()
        providers_are_set = any(one.sets_providers for one in overrides)
        descriptions = [
            description_of(bench, benchmark, described, providers_are_set, self.notify)
            for bench, benchmark in zip(matrix.benches, benchmarks, strict=True)
        ]
        read = ReadMatrix(matrix, benchmarks, descriptions, described)
        for index, bench in enumerate(matrix.benches):
            if weights := weights_of(bench, descriptions[index]):
                read.weights[bench.place], descriptions[index] = weights, weights.among(descriptions[index])
        return read

    def _read_scripts(self, path: Path) -> ReadMatrix:
        if self.files.names and not path.absolute().is_relative_to(self.files.folder):
            raise BadInput(f"files: {path} is not among them, so they would not be used")
        options, device = self.request.script, device_settings(self.request.gpus)
        measure = Measure(timeout=options.timeout) if options.timeout else Measure()
        reading = self.imports.submit(self._begin_to_read, path, device)
        self.meanwhile.start_workers()
        found = reading.result()
        with self._head_start([one for one, read in found if not read.done()], measure, device) as run_id:
            self.meanwhile.import_ahead()
            scripts = with_distinct_names([read.result() for _, read in found])
        place = Place(path, "" if path.is_dir() else path.read_text(errors="replace"))
        matrix = self._with_variants(Matrix(place, path.resolve().stem if path.is_dir() else path.stem, []))
        read = ReadMatrix(matrix, [], [], self._in_background(device), [], measure, run_id)
        frozen: dict[Path, dict[Variant, Code]] = {}  # by folder
        for script in scripts:
            folder = script.code.scripts[0].parent
            if folder not in frozen:
                frozen[folder] = freeze_variants(matrix.variants, script.code, folder, [], self.notify)
            for code in _like(script.code, frozen[folder]).values() if script.plots else ():
                read.described(code)
        for script in scripts:
            variants = _like(script.code, frozen[script.code.scripts[0].parent])
            for benchmark, description in plots_in_variants(
                script, variants, read.described, bool(self.request.against)
            ):
                read.matrix.benches.append(table_of(benchmark, description, measure))
                read.benchmarks.append(benchmark)
                read.descriptions.append(description)
            variants = variants if script.attribute else variants_with_calls(script, variants, read.described)
            if attribute := script.attribute or (BESIDE_PLOTS if variants else None):
                whole = as_script(script.code, SCRIPT)
                if not (whole.entry and whole.entry.is_file()):  # only the base has it, which comes first
                    variants = dict(list(variants.items())[:1])
                read.scripts.append(FrozenBenchmark(script.name, attribute, whole, _like(whole, variants)))
        return read

    def _begin_to_read(self, path: Path, device: Settings) -> list[tuple[FoundScript, Future[ReadScript]]]:
        found = find_scripts(path, self.request.script, self.files, self.request.against, self.notify)
        how = self.describer, device, len(found) == 1, self.notify
        return [(script, self.imports.submit(read_script, script, *how)) for script in found]

    @contextmanager
    def _head_start(self, scripts: list[FoundScript], measure: Measure, device: Settings) -> Iterator[str | None]:
        """For the plot that the run will most likely begin with. A script with no plot would run whole."""
        script = next(
            (one for one in scripts if (file := one.code.entry) and file.is_file() and defines_plots(file)), None
        )
        head_start = self.meanwhile.head_start
        if not (head_start and script and script.code.bundle) or self.request.against:
            yield None
            return
        source, bundle = as_script(script.code, "main").source, script.code.bundle
        here = circumstances(has_gpu="CUDA_VISIBLE_DEVICES" in dict(device))
        offered = head_start(Suite(script.name, attribute_for("main", 1), source, measure), bundle, here)
        with self.describer.also_asking(source, offered.take_plots) if offered else nullcontext():
            yield offered.run_id if offered else None

    def _in_background(self, device: Settings) -> Described:
        return functools.cache(lambda code: self.imports.submit(self.describer.describe, code, device, self.attempt))

    def _with_variants(self, matrix: Matrix) -> Matrix:
        if self.request.variants:
            if matrix.variants:
                raise matrix.place.error("it has [[variant]] tables of its own, so commits cannot be its variants")
            return replace(matrix, variants=list(self.request.variants))
        if self.request.against is None:
            return matrix
        if matrix.variants:
            raise matrix.place.error("it has [[variant]] tables of its own, so leave out --against")
        return replace(matrix, variants=against(self.request.against))


def _like(script: Code, variants: dict[Variant, Code]) -> dict[Variant, Code]:
    """A script's variants, from those of another that shares its bundle."""
    own, alike = script.source, {}
    for variant, code in variants.items():
        source = structs.replace(code.source, module=own.module, runs_as=own.runs_as, invocation=own.invocation)
        alike[structs.replace(variant, source=source)] = replace(code, source=source, entry=script.entry)
    return alike
