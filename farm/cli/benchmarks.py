from typing import TYPE_CHECKING

import click

from farm.cli.options import notify

if TYPE_CHECKING:
    from farm.adapters.interface import Description


@click.command("list")
@click.argument("name", required=False)
def list_benchmarks(name: str | None) -> None:
    """List benchmarks, with their parameters and providers.

    NAME is a built-in's name, a file, `file.py:name` or `package.module:name`. Default: every built-in.
    """
    from farm.client.listing import find_benchmarks
    from farm.sources.builtins import builtin_matrices

    for title, description in find_benchmarks(name, notify):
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
