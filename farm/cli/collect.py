import time
from pathlib import Path

import click

from farm.cli import options
from farm.cli.closing import conclude
from farm.cli.options import notify
from farm.cli.script_output import print_script_output
from farm.text.escaping import plain
from farm.text.words import spell_age


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--run", "run_id", metavar="ID", help="The run to write. Default: your latest.")
@click.option("--no-wait", is_flag=True, help="Write now, with unfinished cases as `pending`.")
@click.option(
    "-f", "--force", is_flag=True, help="Replace another run's finished file with pending or cancelled cases."
)
@options.worker_timeout
@options.url
def collect(file: Path, run_id: str | None, no_wait: bool, force: bool, worker_timeout: float, url: str | None) -> None:
    """Wait for a run and write it to a Parquet file."""
    options.require_result_file(file)
    with options.open_client(url) as client:
        run = client.get_run(run_id)
        notify(plain(f"Run {run.id} ({run.name}), submitted {spell_age(time.time() - run.record.submitted_at)} ago."))
        if not no_wait:
            run.wait(worker_timeout=worker_timeout, progress=True)
        if not force:
            run.require_nothing_lost(file)
        write_files_beside = print_script_output(run)
        conclude(run, file)
        write_files_beside(file)
