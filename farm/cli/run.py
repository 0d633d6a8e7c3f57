from pathlib import Path

import click
from click.core import ParameterSource

from farm.cli import options
from farm.cli.closing import conclude_whole_run, interrupt_on_signals
from farm.cli.compare import limit_options, print_comparison
from farm.cli.options import notify
from farm.cli.script_output import print_script_output
from farm.cli.submit import print_plan
from farm.errors import BadInput


@click.command(cls=options.TakesScriptArguments)
@click.argument("matrix")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The Parquet file. Default: NAME-RUN.parquet.")
@options.gpus
@options.cpus
@options.reuse
@options.start_from
@options.dry_run
@options.settings
@options.against
@options.timed_by
@options.timeout
@limit_options
@options.priority
@options.worker_timeout
@options.url
def run(
    matrix: str,
    output: Path | None,
    gpus: str | None,
    cpus: int | None,
    reuse: str | None,
    start_from: str | None,
    dry_run: bool,
    settings: tuple[str, ...],
    against: str | None,
    timed_by: tuple[str, ...],
    timeout: float | None,
    threshold: float,
    drift: float | None,
    drift_us: float | None,
    accept_removed: bool,
    priority: str,
    worker_timeout: float,
    url: str | None,
) -> None:
    """Run a matrix in one go: server, workers, Parquet file and table.

    MATRIX is a TOML file, a built-in matrix's name, `all` for every one of those, a script, or a folder of scripts.
    Workers that are running already are used too. What this command starts, it stops. With --against, it ends as
    `farm compare` does.
    """
    from farm.client.devices import choose_devices
    from farm.client.whole_run import planner_for, run_to_end

    if against is None:
        _refuse_limits()
    request = (
        options.request(matrix, settings, against, timed_by, timeout, gpus).reusing(reuse).starting_from(start_from)
    )
    if dry_run:
        if gpus is not None or cpus is not None:
            choose_devices(gpus, cpus, notify)
        return print_plan(request)
    options.require_result_file(output or Path("results.parquet"))
    interrupt_on_signals()
    with options.open_client(url) as client:
        planner = planner_for(client, request)
        ended = run_to_end(client, planner, gpus, cpus, worker_timeout, progress=True, priority=priority)
        write_files_beside = print_script_output(ended.run)
        code, file = conclude_whole_run(ended, output)
        write_files_beside(file)
        if against is not None:
            from farm.client.comparing import Gate, compare_files

            click.echo()
            found = compare_files(file, None, Gate(threshold, drift, drift_us, accept_removed))
            print_comparison(found)
            code = found.exit_code
        raise SystemExit(code)


def _refuse_limits() -> None:
    for name in ("threshold", "drift", "drift_us", "accept_removed"):
        if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
            flag = "--" + name.replace("_", "-")
            raise BadInput(f"{flag} counts only with --against. For a matrix's variants, give it to `farm compare`.")
