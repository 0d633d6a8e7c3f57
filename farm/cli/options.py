"""Options and arguments that several commands share."""

import os
import tempfile
from pathlib import Path

import click

from farm.errors import BadInput


def notify(message: str) -> None:
    click.echo(message, err=True)


def require_writable(file: Path) -> None:
    """Finds out before the work, not after it."""
    if file.exists() and not file.is_file():
        raise BadInput(f"cannot write {file}: it is not a regular file")
    if file.suffix in (".toml", ".py"):
        raise BadInput(f"{file} would be overwritten with results; name a .parquet file")
    try:
        tempfile.TemporaryFile(dir=file.resolve().parent).close()
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from None


def require_result_file(file: Path) -> None:
    require_writable(file)
    if file.suffix in (".csv", ".json", ".md", ".html"):
        notify(f"{file} will be a Parquet file. `farm show --format` and `farm report` make other formats of it.")


def _url(context: click.Context, _: click.Parameter, url: str | None) -> str | None:
    return url or context.meta.get("farm.url") or os.environ.get("FARM_URL") or None


url = click.option("--url", metavar="URL", callback=_url, help="The Redis to use. Default: FARM_URL, else farm's own.")
gpus = click.option("--gpus", metavar="GPUS", help="0-7, 0,2,5, UUIDs or all. Numbers count within the visible GPUs.")
cpus = click.option("--cpus", type=click.IntRange(0, 4096), metavar="N", help="How many CPU workers to start.")
settings = click.option(
    "--set", "settings", multiple=True, metavar="AXIS=V,V", help="Other values for an axis, `provider` or `mode`."
)
against = click.option(
    "--against", metavar="REV", help="Run every case at this git revision too, as the variant `base`."
)
dry_run = click.option("--dry-run", is_flag=True, help="Print the number of cases and the first of them, and stop.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
worker_timeout = click.option(
    "--worker-timeout",
    type=click.FloatRange(0),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait while no worker can take the cases; inf waits for ever.",
)
