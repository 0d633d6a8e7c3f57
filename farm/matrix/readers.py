"""From a request to a matrix and its benchmarks. A TOML matrix names its cases, and a script has its own."""

import functools
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

from farm.adapters.interface import Description
from farm.errors import BadInput
from farm.matrix.benchmarks import Described, FrozenBenchmark, Notify, description_of, freeze_benchmarks
from farm.matrix.from_script import describe_script, device_settings, matrix_of
from farm.matrix.limits import enforce_limits
from farm.matrix.overrides import overridden
from farm.matrix.request import GivenFiles, Request
from farm.matrix.schema import Matrix, matrix_from, read_matrices
from farm.matrix.text import find_matrices, read_mapping
from farm.matrix.variants import against, freeze_variants
from farm.sources.describe import Describer, Settings
from farm.sources.resolve import resolve


@dataclass(frozen=True)
class ReadMatrix:
    """Each list has an entry for each table."""

    matrix: Matrix
    benchmarks: list[FrozenBenchmark]
    descriptions: list[Description | None]
    described: Described


@dataclass(frozen=True)
class Reader:
    request: Request
    files: GivenFiles
    describer: Describer
    imports: Executor
    notify: Notify
    meanwhile: Callable[[], None]  # is called while the benchmarks are being imported

    def read(self) -> ReadMatrix:
        given = self.request.matrix
        if isinstance(given, Mapping):
            return self._read_tables(matrix_from(*read_mapping(given)))
        if not isinstance(given, str | os.PathLike):
            raise BadInput(f"a matrix is a path, a built-in's name or a dict, not a {type(given).__name__}")
        name = os.fspath(given)
        paths = [self.files.folder / name] if name in self.files.names else find_matrices(name)
        return self._read_script(paths[0]) if paths[0].suffix == ".py" else self._read_tables(read_matrices(paths))

    def _read_tables(self, matrix: Matrix) -> ReadMatrix:
        matrix, overrides, described = self._with_variants(matrix), self.request.overrides, self._in_background(())
        # Importing takes seconds, so whatever can be refused without it is refused first.
        enforce_limits(matrix, [overridden(bench, None, overrides)[0] for bench in matrix.benches], None)
        benchmarks = freeze_benchmarks(matrix, self.files, self.notify)
        for code in (code for one in benchmarks for code in (one.code, *one.variants.values())):
            described(code)
        self.meanwhile()
        providers_are_set = any(one.sets_providers for one in overrides)
        descriptions = [
            description_of(bench, benchmark, described(benchmark.code), providers_are_set, self.notify)
            for bench, benchmark in zip(matrix.benches, benchmarks, strict=True)
        ]
        return ReadMatrix(matrix, benchmarks, descriptions, described)

    def _read_script(self, path: Path) -> ReadMatrix:
        folder, device = path.absolute().parent, device_settings(self.request.gpus)
        if self.files.names and not folder.is_relative_to(self.files.folder):
            raise BadInput(f"files: {path} is not among them, so they would not be used")
        frozen = resolve(path.name, folder, [str(self.files.folder)] if self.files.names else [])
        importing = self.imports.submit(describe_script, self.describer, frozen, device, self.notify)
        self.meanwhile()
        code, found = importing.result()
        matrix, described = self._with_variants(matrix_of(path, found)), self._in_background(device)
        variants = freeze_variants(matrix.variants, code, folder, [], self.notify)
        for one in variants.values():
            described(one)
        plots = {attribute: one.plot for attribute, one in found.items() if one.plot}
        for notice in {plot.notice for plot in plots.values() if plot.notice}:
            self.notify(f"{path}: {notice}")
        benchmarks = [FrozenBenchmark(plot.name, name, code, variants) for name, plot in plots.items()]
        return ReadMatrix(matrix, benchmarks, list(found.values()), described)

    def _in_background(self, device: Settings) -> Described:
        return functools.cache(lambda code: self.imports.submit(self.describer.describe, code, device))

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
