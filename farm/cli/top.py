import time
from contextlib import suppress

import click

from farm.cli import options
from farm.errors import Unavailable

_REFRESH_S = 1


@click.command()
@click.option("--once", is_flag=True, help="Print it once and exit, as it does into a pipe.")
@options.url
def top(once: bool, url: str | None) -> None:
    """Watch every host's cards, the runs in hand and the latest failures, until Ctrl-C."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from farm.client.overview import Overview
    from farm.render.screen import Screen
    from farm.render.top import top_lines

    console, screen = Console(), Screen.standard_output()
    with options.open_client(url) as client:
        overview = Overview(client.server)
        view = overview.read()
        if once or not console.is_terminal or console.is_dumb_terminal:
            return screen.print(top_lines(view, screen))
        problem: list[str] = []
        with suppress(KeyboardInterrupt), Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                screen.width = console.width  # the window may have been resized
                lines = problem + top_lines(view, screen, console.height - len(problem))
                live.update(Text.from_ansi("\n".join(lines), no_wrap=True, overflow="ellipsis"), refresh=True)
                time.sleep(_REFRESH_S)
                try:
                    view, problem = overview.read(), []
                except Unavailable as error:
                    problem = screen.wrap(f"This is out of date: {error}", "bad")
