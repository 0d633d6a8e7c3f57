from pathlib import Path

import click

from farm.cli import options
from farm.cli.options import notify


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--run", "run_id", metavar="ID", help="The run to write. Default: your latest.")
@click.option("--no-wait", is_flag=True, help="Write now, with unfinished cases as `pending`.")
@options.worker_timeout
@options.url
def collect(file: Path, run_id: str | None, no_wait: bool, worker_timeout: float, url: str | None) -> None:
    """Wait for a run and write it to a Parquet file."""
    from farm.cli.waiting import conclude, wait_for
    from farm.ledger.runs import find_run
    from farm.ledger.submission import current_user
    from farm.server.access import open_ledger

    options.require_result_file(file)
    with open_ledger(url, notify) as ledger:
        run = find_run(ledger, run_id, current_user())
        if not no_wait:
            wait_for(ledger, run, worker_timeout)
        conclude(ledger, run, file)
