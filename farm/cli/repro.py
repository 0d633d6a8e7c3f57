import shlex
import signal
import subprocess
from pathlib import Path

import click

from farm.cli.options import notify
from farm.errors import BadInput


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("case_id")
@click.option("--benchmark", metavar="FILE.py:NAME", help="Where the benchmark is now, if it has moved.")
@click.option("--gpus", metavar="GPU", help="The one GPU to use. Default: the row's own card, or one like it.")
@click.option("--pdb", "debug", is_flag=True, help="Stop in Python's debugger at the provider, and where it raises.")
@click.option("--under", metavar="COMMAND", help="Run it under this, such as 'compute-sanitizer' or 'ncu --set full'.")
@click.option("--setup", is_flag=True, help="Install the row's packages and run its build command, if need be.")
def repro(
    file: Path, case_id: str, benchmark: str | None, gpus: str | None, debug: bool, under: str | None, setup: bool
) -> None:
    """Run one case of a result file again, in the foreground and with the same inputs.

    It runs the benchmark's code as it is now, with no timeout. The start of a CASE_ID will do.
    """
    from farm.client.repro import find_case, run_case

    try:
        wrapper = shlex.split(under or "")
    except ValueError as error:
        raise BadInput(f"--under: {error}") from None
    case = find_case(file, case_id, benchmark, notify)
    raise SystemExit(run_case(case, gpus, debug, wrapper, notify, _pass_signals_to, setup))


def _pass_signals_to(child: subprocess.Popen[bytes]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the child, or its debugger
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
