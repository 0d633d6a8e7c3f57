"""Options and arguments that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from farm import routing
from farm.host.files import require_writable

if TYPE_CHECKING:
    from farm.client.client import Client
    from farm.matrix.request import Request


def notify(message: str) -> None:
    click.echo(message, err=True)


def require_result_file(file: Path) -> None:
    require_writable(file)
    if file.suffix in (".csv", ".json", ".md", ".html"):
        notify(f"{file} will be a Parquet file. `farm show --format` and `farm report` make other formats of it.")


def open_client(url: str | None, keep_server: bool = False) -> "Client":
    from farm.client.client import Client

    return Client(url, notify=notify, keep_server=keep_server)


class TakesScriptArguments(click.Command):
    """Only what follows `--` is the script's, so that a second file name or a mistyped option is still refused."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args[1:]:
            args, ctx.meta["farm.arguments"] = args[: (at := args.index("--", 1))], args[at + 1 :]
        names_a_script = any(one.endswith(".py") for one in args)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if names_a_script:
                raise click.UsageError(f"{error.format_message()} A script's own arguments go after --.", ctx) from None
            raise

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- SCRIPT'S ARGUMENTS]"]


def request(
    matrix: str,
    settings: tuple[str, ...],
    against: str | None,
    timed_by: tuple[str, ...],
    timeout: float | None,
    gpus: str | None = None,
) -> "Request":
    from farm.matrix.overrides import parse_override
    from farm.matrix.request import Request, ScriptOptions

    script = ScriptOptions(click.get_current_context().meta.get("farm.arguments", ()), timed_by, timeout)
    return Request(matrix, [parse_override(setting) for setting in settings], against=against, gpus=gpus, script=script)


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
timed_by = click.option(
    "--timed-by",
    multiple=True,
    metavar="MODULE:FUNCTION",
    help="A script's own timing function, whose first argument is the thing to time.",
)
timeout = click.option(
    "--timeout", type=float, metavar="SECONDS", help="How long a script's timed call may take. Default: 300."
)
dry_run = click.option("--dry-run", is_flag=True, help="Print the number of cases and the first of them, and stop.")
reuse = click.option(
    "--reuse", metavar="FILE_OR_FOLDER", help="Copy rows from these results where nothing has changed since."
)
priority = click.option(
    "--priority",
    type=click.Choice(list(routing.PRIORITIES)),
    default=routing.NORMAL,
    show_default=True,
    help="A higher one goes first, from the end of the groups in hand.",
)
start_from = click.option(
    "--from", "start_from", metavar="FILE_OR_FOLDER", help="Start a search from what these results found."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
worker_timeout = click.option(
    "--worker-timeout",
    type=click.FloatRange(0),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait while no worker can take the cases; inf waits for ever.",
)
