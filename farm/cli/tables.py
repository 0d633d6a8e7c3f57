from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from farm.text.escaping import plain


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is never folded, so that it can be copied."""
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, no_wrap=index == 0, overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # a line for each row, for grep
    console.print(table)
