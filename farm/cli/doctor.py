import json

import click

from farm.cli import options
from farm.errors import ExitCode

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@options.gpus
@options.as_json
@options.url
def doctor(gpus: str | None, as_json: bool, url: str | None) -> None:
    """Try this host: versions, Redis, compilers, and each GPU's timers and ceilings.

    It exits with 3 if it finds a problem that would stop a run.
    """
    from msgspec.structs import asdict

    from farm.client.doctor import examine
    from farm.host.gpus import select_gpus, visible_gpus

    cards = visible_gpus() if gpus is None else select_gpus(gpus)
    findings = examine(cards, url)
    if as_json:
        click.echo(json.dumps([asdict(finding) for finding in findings], indent=2))
    else:
        for card in (None, *cards):
            if card:
                click.secho(f"\nGPU {card.index}: {card.name} ({card.uuid})", bold=True)
            for one in (finding for finding in findings if finding.gpu == (card and card.uuid)):
                click.echo(f"{click.style(f'{one.status:<8}', fg=_COLOURS[one.status])} {one.name:<16} {one.detail}")
    raise SystemExit(ExitCode.UNAVAILABLE if any(one.status == "problem" for one in findings) else ExitCode.FINE)
