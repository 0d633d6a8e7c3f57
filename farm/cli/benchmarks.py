from pathlib import Path
from typing import TYPE_CHECKING

import click

from farm.cli.options import notify
from farm.errors import BadInput, unknown

if TYPE_CHECKING:
    from farm.sources.describe import Description


@click.command("list")
@click.argument("name", required=False)
def list_benchmarks(name: str | None) -> None:
    """List benchmarks, with their parameters and providers.

    NAME is a built-in's name, a file, `file.py:name` or `package.module:name`. Default: every built-in.
    """
    import functools
    from concurrent.futures import ThreadPoolExecutor

    from farm.sources.builtins import builtin_benchmarks, builtin_matrices
    from farm.sources.describe import CannotImportHere, describe
    from farm.sources.resolve import resolve, split_reference

    if name in builtin_matrices() and name not in builtin_benchmarks():
        raise BadInput(f"{name} is a matrix, not a benchmark. `farm run {name} --dry-run` lists its cases.")
    names = [name] if name else builtin_benchmarks()
    references = [("", one, "") if one.endswith(".py") else split_reference(one) for one in names]
    with ThreadPoolExecutor() as pool:
        described = functools.cache(lambda where: pool.submit(describe, resolve(where, Path.cwd())))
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
        for title, description in ({shown: found[attribute]} if attribute else found).items():
            _print(title, description)
    if not name:
        click.echo(f"Built-in matrices: {', '.join(builtin_matrices())}")


def _print(title: str, description: "Description") -> None:
    parameters = [
        one.name + ("" if one.kind == "any" else f": {one.kind}") + ("" if one.default is None else f" = {one.default}")
        for one in description.parameters
    ]
    providers = [name + (" (reference)" if name == description.reference else "") for name in description.providers]
    click.echo(f"{click.style(title, bold=True)}  {description.summary}".rstrip())
    click.echo(f"  parameters  {', '.join(parameters)}\n  providers   {', '.join(providers)}\n")
