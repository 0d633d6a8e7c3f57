import re
from pathlib import Path

import click

from farm.cli.options import notify


def _steps(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]):
        raise click.BadParameter("write a step such as 3, or a range such as 3-5. The first step is 1.")
    return int(found[1]), int(found[2] or found[1])


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", type=click.Path(path_type=Path), default="model.toml", show_default=True)
@click.option("--steps", callback=_steps, metavar="N[-M]", help="Record only these steps of the program's optimizer.")
@click.option("--eager", is_flag=True, help="Turn the program's torch.compile off, to see the operators that it fuses.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.pass_context
def capture(
    context: click.Context, output: Path, steps: tuple[int, int] | None, eager: bool, command: tuple[str, ...]
) -> None:
    """Run a program, and write a matrix of the operators that it calls.

    As in `farm capture -o model.toml -- python train.py`. The matrix has shapes and counts, and no tensor's values.
    The exit code is the program's.
    """
    from farm.capture import capturing

    context.exit(capturing.capture(command, output, notify, steps, eager))
