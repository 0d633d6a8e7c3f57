import functools
import json
from pathlib import Path

import click

from farm.cli import options
from farm.cli.closing import interrupt_on_signals
from farm.cli.options import notify
from farm.cli.result_files import output_format
from farm.errors import BadInput, ExitCode
from farm.host.files import replacing, require_writable


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("case_ids", metavar="CASE_ID...", nargs=-1, required=True)
@click.option("--save", type=click.Path(path_type=Path), metavar="FILE.ncu-rep", help="Fetch ncu's full report too.")
@click.option("--unconfined", is_flag=True, help="Give the named candidates of `farm judge` your files and network.")
@click.option("--benchmark", metavar="FILE.py:NAME", help="Where the benchmark is now, if it has moved.")
@output_format("json")
@options.gpus
@options.priority
@options.worker_timeout
@options.url
def profile(
    file: Path,
    case_ids: tuple[str, ...],
    save: Path | None,
    unconfined: bool,
    benchmark: str | None,
    output_format: str,
    gpus: str | None,
    priority: str,
    worker_timeout: float,
    url: str | None,
) -> None:
    """Say why cases of a result file take the time that they do, beside their rivals.

    A worker times them again, and then reads the card's counters with Nsight Compute. Rows that have counters already
    are only printed. The start of a CASE_ID will do.
    """
    from farm.client import profiling
    from farm.client.whole_run import run_to_end
    from farm.render.profile import profile_lines, profile_records
    from farm.render.screen import Screen
    from farm.results.reading import parameter_order, read_files

    files = read_files([file])
    rows = profiling.rows_with_rivals(files, file, case_ids, notify)
    if save:
        if save.suffix != ".ncu-rep":  # it could be a result file
            raise BadInput(f"--save is {save}; it must end in .ncu-rep, as Nsight Compute expects")
        require_writable(save)
    if save or not all(map(profiling.has_counters, rows)):
        interrupt_on_signals()
        with options.open_client(url) as client:
            if not gpus:
                profiling.require_cards(client.server, rows)
            options_given = bool(save), bool(gpus), unconfined, benchmark
            planner = functools.partial(profiling.plan_profile, client.server, file, rows, *options_given)
            ended = run_to_end(client, planner, gpus, None, worker_timeout, progress=True, priority=priority)
            if ended.interruption:
                raise ended.interruption
            rows = profiling.profiled_rows(ended.run, rows)
            if save and any(map(profiling.has_counters, rows)):
                _write(profiling.read_reports(client.server, ended.run), save)
    if output_format == "json":
        click.echo(json.dumps(profile_records(rows), indent=2))
    else:
        screen = Screen.standard_output()
        screen.print(profile_lines(screen, rows, parameter_order(one.table for one in files)))
    raise SystemExit(ExitCode.FINE if all(map(profiling.has_counters, rows)) else ExitCode.CASE_FAILED)


def _write(reports: list[bytes], first: Path) -> None:
    if not reports:
        notify("The report was too large to send; name fewer cases.")
    for number, content in enumerate(reports, 1):
        with replacing(path := first.with_stem(f"{first.stem}-{number}") if number > 1 else first) as file:
            file.write(content)
        notify(f"Wrote {path}")
