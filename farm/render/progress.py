"""A run's progress on standard error."""

import time
from collections.abc import Mapping
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from farm.text.escaping import plain
from farm.text.words import spell_counts

_LOG_EVERY_S = 30  # in place of the bar, where standard error is no terminal


class ProgressBar:
    def __init__(self, name: str) -> None:
        console = self._console = Console(stderr=True, highlight=False, markup=False)
        text = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[counts]}", markup=False)
        columns = text[0], BarColumn(), MofNCompleteColumn(), text[1], TimeElapsedColumn(), TimeRemainingColumn()
        self._is_drawn = console.is_terminal or console.is_jupyter
        self._bar = Progress(*columns, console=console, transient=True, disable=not self._is_drawn)
        self._task = self._bar.add_task(plain(name), total=None, counts="")
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_drawn:
            self._bar.stop()

    def update(self, counts: Mapping[str, int]) -> None:
        total, words = sum(counts.values()), spell_counts({**counts, "pending": 0})
        done = total - counts.get("pending", 0)
        self._bar.update(self._task, total=total, completed=done, counts=words)
        if not self._is_drawn and time.monotonic() - self._logged > _LOG_EVERY_S:
            self.say(f"{done:,}/{total:,} {words}")
            self._logged = time.monotonic()

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)
