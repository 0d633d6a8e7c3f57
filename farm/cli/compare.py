import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from farm.cli import result_files

if TYPE_CHECKING:
    from farm.analysis.regression.comparison import Comparison


def _percentage(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    """The sign is required, since 0.05 could mean 5% or 0.05%."""
    if text is None:
        return None
    try:
        share = float(text.strip().removesuffix("%")) / 100
    except ValueError:
        share = math.nan
    if not 0 <= share < math.inf or (share and not text.strip().endswith("%")):
        raise click.BadParameter(f"write a percentage, such as 5%, not {text!r}")
    return share


def _microseconds(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter(f"write a number that is 0 or more, not {value}")
    return value


def threshold_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--threshold",
        default=default,
        show_default=True,
        metavar="PERCENT",
        callback=_percentage,
        help="The smallest change that counts.",
    )


_drift = click.option(
    "--drift",
    metavar="PERCENT",
    callback=_percentage,
    help="How far the same code's time may move. Default: 2% between files, 0.5% between variants.",
)
_drift_us = click.option(
    "--drift-us",
    type=float,
    metavar="MICROSECONDS",
    callback=_microseconds,
    help="The same for short kernels, where it is more. Default: 0.3 between files, 0.1 between variants.",
)
_accept_removed = click.option(
    "--accept-removed", is_flag=True, help="Pass cases that only the base has, as when a provider is meant to go."
)


def drift_options(command: Callable[..., None]) -> Callable[..., None]:
    return _drift(_drift_us(command))


def limit_options(command: Callable[..., None]) -> Callable[..., None]:
    return threshold_option("5%")(drift_options(_accept_removed(command)))


@click.command()
@click.argument("base", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path), required=False)
@limit_options
@click.option(
    "--across",
    multiple=True,
    type=click.Choice(["gpu", "timer", "cache"]),
    help="Compare cases although they differ in this. May be repeated.",
)
@click.option("--all", "everything", is_flag=True, help="List every case, the unchanged ones too.")
@result_files.filters
@result_files.output_format("markdown", "csv", "json")
def compare(
    base: Path,
    new: Path | None,
    threshold: float,
    drift: float | None,
    drift_us: float | None,
    accept_removed: bool,
    across: tuple[str, ...],
    everything: bool,
    output_format: str,
    **filters: Any,
) -> None:
    """Say which cases got slower or faster between two result files.

    With one file, it compares that file's variants: each against `base`, or else against the first.

    Exits 1 if a case is slower, missing, failing or no longer checked; 4 if the worst is inconclusive; 2 if nothing
    matches. markdown suits a pull request's comment; csv and json give a record for each case.
    """
    from farm.client.comparing import Gate, compare_files

    gate = Gate(threshold, drift, drift_us, accept_removed)
    found = compare_files(base, new, gate, across, result_files.selection(**filters))
    print_comparison(found, output_format, everything)
    raise SystemExit(found.exit_code)


def print_comparison(found: "Comparison", output_format: str = "text", everything: bool = False) -> None:
    from farm.render import comparison, exports
    from farm.render.screen import Screen

    if output_format == "text":
        screen = Screen.standard_output()
        screen.print(comparison.text_lines(screen, found, everything))
    elif output_format == "markdown":
        click.echo("\n".join(comparison.markdown_lines(found, everything)))
    else:
        records = list(comparison.change_records(found))
        click.echo(exports.as_json(records) if output_format == "json" else exports.as_csv(records, found.order))
