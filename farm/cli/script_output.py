"""How the commands that wait for a run pass on what its scripts printed and wrote."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from farm.cli.options import notify

if TYPE_CHECKING:
    from farm.client.run import Run


def print_script_output(run: "Run") -> Callable[[Path | None], None]:
    """Returns a function that writes their files, once the result file is safe."""
    from farm.client.script_output import file_names, write_outputs
    from farm.render.screen import Screen
    from farm.render.script_output import printed_lines

    outputs, screen = run.outputs(), Screen.standard_output()
    for output in outputs:
        screen.print(printed_lines(screen, output.script, output.variant, output.printed))

    def write_beside(file: Path | None) -> None:
        from farm.text.words import some_of

        written = some_of(file_names(outputs))
        if file is None and written:
            notify(f"`farm collect FILE --run {run.id}` brings back {written}.")
        elif file and (folder := write_outputs(outputs, run.record, file)):
            notify(f"Wrote {written} in {folder}/")

    return write_beside
