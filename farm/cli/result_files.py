"""What `show`, `report`, `compare`, `history` and `best` share: the filters, and opening the files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farm.analysis.metrics import METRICS

if TYPE_CHECKING:
    from farm.results.reading import ResultFile
    from farm.results.selection import Selection

_FILTERED = ("benchmark", "provider", "mode", "variant")

files = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE...")
metric_names = click.Choice(list(METRICS), case_sensitive=False)


def output_format(*besides_text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    choices = click.Choice(["text", *besides_text], case_sensitive=False)
    return click.option("--format", "output_format", type=choices, default="text", show_default=True)


def filters(command: Callable[..., None]) -> Callable[..., None]:
    words = "Only rows for which this is true, as in a matrix: 'k >= 1024 and dtype == \"bf16\"'."
    command = click.option("--where", metavar="EXPRESSION", help=words)(command)
    for column in reversed(_FILTERED):
        command = click.option(f"--{column}", multiple=True, metavar="NAME,…", help=f"Only these {column}s.")(command)
    return command


def selection(where: str | None, **names: Any) -> "Selection":
    """From the options that `filters` adds."""
    from farm.results.selection import Selection

    return Selection(names, where)


def open_files(paths: Sequence[Path], **filters: Any) -> list["ResultFile"]:
    from farm.results.selection import read_selected

    return read_selected([paths], selection(**filters))[0]
