"""What `show`, `report`, `compare` and `best` share: the filters, and opening the files."""

import gc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farm.tables.metrics import METRICS

if TYPE_CHECKING:
    from farm.results.reading import ResultFile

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


def open_files(*groups: Sequence[Path], where: str | None, **names: Any) -> list[list["ResultFile"]]:
    """The files of each group, filtered."""
    from farm.results.reading import read_files
    from farm.results.selection import Selection, select

    gc.set_threshold(10_000_000)  # rows hold no cycles, and looking for some slows a large file
    opened = [read_files(paths) for paths in groups]
    selected = iter(select([file for group in opened for file in group], Selection(names, where)))
    return [[next(selected) for _ in group] for group in opened]
