import time
from pathlib import Path

import click

from farm.cli import options
from farm.cli.options import notify
from farm.errors import BadInput


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--run", "run_id", metavar="ID", help="The run to write. Default: your latest.")
@click.option("--no-wait", is_flag=True, help="Write now, with unfinished cases as `pending`.")
@click.option("-f", "--force", is_flag=True, help="With --no-wait, replace another run's finished file too.")
@options.worker_timeout
@options.url
def collect(file: Path, run_id: str | None, no_wait: bool, force: bool, worker_timeout: float, url: str | None) -> None:
    """Wait for a run and write it to a Parquet file."""
    from farm.cli.waiting import conclude, wait_for
    from farm.ledger.runs import find_run, read_progress
    from farm.ledger.submission import current_user
    from farm.server.access import open_ledger
    from farm.tables.escaping import plain
    from farm.tables.words import spell_age

    options.require_result_file(file)
    with open_ledger(url, notify) as ledger:
        run = find_run(ledger, run_id, current_user())
        notify(plain(f"Run {run.id} ({run.name}), submitted {spell_age(time.time() - run.submitted_at)} ago."))
        if not no_wait:
            wait_for(ledger, run, worker_timeout)
        elif (
            not force and read_progress(ledger, run).pending and (other := _finished_run_in(file)) not in (None, run.id)
        ):
            raise BadInput(
                f"{file} holds the finished run {other}, and run {run.id} has pending cases. "
                "Name another file, or add --force to replace it."
            )
        conclude(ledger, run, file)


def _finished_run_in(file: Path) -> str | None:
    from farm.results.reading import distinct, read_files

    try:
        files = read_files([file])
    except BadInput:
        return None
    return None if "pending" in distinct(files, "status") else next(iter(distinct(files, "run_id")), None)
