"""How `run`, `collect` and `submit --wait` end."""

from pathlib import Path
from typing import TYPE_CHECKING

from farm.cli.options import notify
from farm.errors import ExitCode

if TYPE_CHECKING:
    from farm.client.run import Run


def conclude(run: "Run", file: Path | None) -> ExitCode:
    """Writes the file, if one is wanted, and prints the closing table."""
    from farm.render.screen import Screen
    from farm.render.summary import Summary

    record, rows = run.snapshot()
    summary = Summary(record, file)
    if file is None:
        for row in rows:
            summary.add(row)
    else:
        from farm.results.parquet import write_parquet

        write_parquet(file, record, summary.watching(rows))
    screen = Screen.standard_output()
    screen.print(summary.lines(screen))
    if file is not None:
        notify(f"Wrote {file}")
    return ExitCode.CASE_FAILED if summary.has_failures else ExitCode.FINE
