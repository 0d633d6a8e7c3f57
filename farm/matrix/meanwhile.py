"""The rest of a run's start, which goes on while its benchmarks are being imported."""

from collections.abc import Callable
from dataclasses import dataclass

from farm.records import Suite
from farm.sources.bundle import Bundle


@dataclass(frozen=True)
class Offered:
    """A script that workers have been asked to import."""

    run_id: str
    take_plots: Callable[[], bytes | None]


HeadStart = Callable[[Suite, Bundle, str], Offered | None]  # takes the circumstances in which it is imported here


@dataclass(frozen=True)
class Meanwhile:
    """The steps, in their order. Only a script has a head start."""

    start_workers: Callable[[], None] = lambda: None
    head_start: HeadStart | None = None
    import_ahead: Callable[[], None] = lambda: None

    def without_head_start(self) -> None:
        self.start_workers()
        self.import_ahead()


NOTHING = Meanwhile()
