"""Finds benchmarks, with their parameters and providers."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from farm.adapters.interface import Description
from farm.errors import BadInput, unknown
from farm.sources.builtins import builtin_benchmarks, builtin_matrices
from farm.sources.describe import CannotImportHere, Describer
from farm.sources.resolve import resolve, split_reference


def find_benchmarks(name: str | None, notify: Callable[[str], None]) -> Iterator[tuple[str, Description]]:
    """Those that a name or a file stands for, or with none, every built-in."""
    if name in builtin_matrices() and name not in builtin_benchmarks():
        raise BadInput(f"{name} is a matrix, not a benchmark. `farm run {name} --dry-run` lists its cases.")
    names = [name] if name else builtin_benchmarks()
    references = [("", one, "") if one.endswith(".py") else split_reference(one) for one in names]
    with closing(Describer()) as describer, ThreadPoolExecutor() as pool:
        described = functools.cache(lambda where: pool.submit(describer.describe, resolve(where, Path.cwd())))
        imports = [described(where) for _, where, _ in references]
    for (shown, where, attribute), imported in zip(references, imports, strict=True):
        try:
            found = imported.result()
        except CannotImportHere as reason:
            if name:
                raise BadInput(f"{where} cannot be imported on this host: {reason}") from None
            notify(f"{shown} cannot be imported on this host: {reason}")
            continue
        if attribute and attribute not in found:
            raise BadInput(unknown("benchmark", attribute, found))
        if not found:
            script = f"If it is a perf_report script, `farm run {where} --dry-run` lists its cases."
            raise BadInput(f"{where} has no benchmarks. Decorate a function with @farm.benchmark. {script}")
        yield from ({shown: found[attribute]} if attribute else found).items()
