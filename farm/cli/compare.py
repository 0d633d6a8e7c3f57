import math
from pathlib import Path
from typing import Any

import click

from farm.cli import answers


def _percentage(_: click.Context, __: click.Parameter, text: str) -> float:
    """The sign is required, since 0.05 could mean 5% or 0.05%."""
    try:
        share = float(text.strip().removesuffix("%")) / 100
    except ValueError:
        share = math.nan
    if not 0 <= share < math.inf or (share and not text.strip().endswith("%")):
        raise click.BadParameter(f"write a percentage, such as 5%, not {text!r}")
    return share


def _microseconds(_: click.Context, __: click.Parameter, value: float) -> float:
    if not 0 <= value < math.inf:
        raise click.BadParameter(f"write a number that is 0 or more, not {value}")
    return value


@click.command()
@click.argument("base", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option(
    "--threshold",
    default="5%",
    show_default=True,
    metavar="PERCENT",
    callback=_percentage,
    help="The smallest change that counts.",
)
@click.option(
    "--drift",
    default="2%",
    show_default=True,
    metavar="PERCENT",
    callback=_percentage,
    help="How far the same code's time may move between two runs.",
)
@click.option(
    "--drift-us",
    default=0.3,
    show_default=True,
    metavar="MICROSECONDS",
    callback=_microseconds,
    help="The same for short kernels, where it is more.",
)
@click.option(
    "--across",
    multiple=True,
    type=click.Choice(["gpu", "timer", "cache"]),
    help="Compare cases although they differ in this. May be repeated.",
)
@click.option("--all", "everything", is_flag=True, help="List every case, the unchanged ones too.")
@answers.filters
@answers.output_format
def compare(
    base: Path,
    new: Path,
    threshold: float,
    drift: float,
    drift_us: float,
    across: tuple[str, ...],
    everything: bool,
    output_format: str,
    **filters: Any,
) -> None:
    """Say which cases got slower or faster between two result files.

    Exits 1 if a case is slower, missing or no longer ok; 4 if the worst is inconclusive; 2 if nothing matches.
    markdown suits a pull request's comment; csv and json give a record for each case.
    """
    from farm.regression import comparison, printing
    from farm.regression.ratios import Limits
    from farm.results.reading import joined
    from farm.tables import exports
    from farm.tables.screen import Screen

    before, after = (joined([file.table for file in side]) for side in answers.open_files([base], [new], **filters))
    found = comparison.compare(before, after, Limits(threshold, drift, drift_us), across)
    if output_format == "text":
        screen = Screen.standard_output()
        screen.print(printing.text_lines(screen, found, everything))
    elif output_format == "markdown":
        click.echo("\n".join(printing.markdown_lines(found, everything)))
    else:
        records = list(printing.change_records(found))
        click.echo(exports.as_json(records) if output_format == "json" else exports.as_csv(records, found.order))
    raise SystemExit(found.exit_code)
