from pathlib import Path

import click

from farm.cli import options
from farm.cli.closing import conclude_whole_run, interrupt_on_signals
from farm.cli.result_files import output_format


@click.command()
@click.argument("problem")
@click.argument("candidates", metavar="CANDIDATE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The Parquet file. Default: NAME-RUN.parquet.")
@click.option("--dtype", help="Of the weights and inputs. Default: fp32 for KernelBench.")
@click.option("--baseline", metavar="NAME", help="`compile` for torch.compile, or a provider. Default: the reference.")
@click.option(
    "--tolerance", type=float, help="The relative error to allow. Default: what the dtype's rounding explains."
)
@click.option("--timeout", type=float, default=300, show_default=True, help="Seconds for an import, a build or a call.")
@click.option("--max-memory", type=float, default=16, show_default=True, help="GiB of host memory for each candidate.")
@click.option("--unconfined", is_flag=True, help="Give candidates your files and network, where a host cannot confine.")
@output_format("json")
@options.gpus
@options.cpus
@options.priority
@options.worker_timeout
@options.url
def judge(
    problem: str,
    candidates: tuple[Path, ...],
    output: Path | None,
    dtype: str | None,
    baseline: str | None,
    tolerance: float | None,
    timeout: float,
    max_memory: float,
    unconfined: bool,
    output_format: str,
    gpus: str | None,
    cpus: int | None,
    priority: str,
    worker_timeout: float,
    url: str | None,
) -> None:
    """Check, time and rank candidate kernels that nobody has read.

    PROBLEM is a file of KernelBench, a definition of SOL-ExecBench, a folder of either, or a matrix. A CANDIDATE is a
    file with ModelNew (for KernelBench) or run, a solution of SOL-ExecBench, or a folder of them. Each runs in a
    sandbox of its own.
    """
    from farm.client.judging import contest_planner, rules_for
    from farm.client.whole_run import run_to_end
    from farm.matrix.contests.planning import ContestRequest

    request = ContestRequest(
        problem, candidates, dtype, rules_for(baseline, tolerance, timeout, max_memory, unconfined)
    )
    options.require_result_file(output or Path("results.parquet"))
    interrupt_on_signals()
    with options.open_client(url) as client:
        planner = contest_planner(client.server, request)
        ended = run_to_end(client, planner, gpus, cpus, worker_timeout, progress=True, priority=priority)
        raise SystemExit(conclude_whole_run(ended, output, output_format)[0])
