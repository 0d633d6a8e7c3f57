"""The history of many runs, as a pure function: `history_of(observe(files))`."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass, replace

from farm.analysis.history.changes import WORSE, Change, changes_in, is_off_in_latest_run, lapse_start
from farm.analysis.history.events import Event, events_of
from farm.analysis.history.observations import Observations, Run
from farm.analysis.history.series import Log, Series, arrange
from farm.errors import ExitCode

THRESHOLD = 0.03


@dataclass(frozen=True)
class History:
    runs: list[Run]  # oldest first
    series: list[Series]
    events: list[Event]  # the worst first
    threshold: float
    order: list[str]  # of the parameters
    is_by_commit: bool  # whether a log ordered the runs, rather than their times alone
    earlier_events: int = 0  # that `within` left out

    @property
    def changes(self) -> list[Change]:
        return [change for event in self.events for change in event.changes]

    @property
    def exit_code(self) -> ExitCode:
        is_worse = any(event.kind in WORSE for event in self.events)
        return ExitCode.CASE_FAILED if is_worse else ExitCode.FINE

    def unconfirmed(self) -> list[Series]:
        """Those that are slower or fail in their latest run alone, which is no change yet."""
        return [series for series in self._current() if is_off_in_latest_run(series, self.threshold)]

    def failing(self) -> list[Series]:
        """The others that fail in their latest run with no event to say so, such as those that never worked."""
        named = {*self.unconfirmed(), *(change.series for change in self.changes if change.kind == "broken")}
        return [series for series in self._current() if series.failed[-1] and series not in named]

    def lapsed(self) -> list[Series]:
        """Those that are absent, skipped or untimed in their latest run alone, which is no change yet."""
        return [series for series in self.series if lapse_start(series) == len(series.runs) - 1]

    def _current(self) -> list[Series]:
        """Those in the latest run of their matrix on their GPU model. A folder may hold several of each a night."""
        places = {series: (series.gpu, self.runs[series.runs[-1]].name) for series in self.series}
        latest = {places[series]: series.runs[-1] for series in sorted(self.series, key=lambda one: one.runs[-1])}
        return [series for series in self.series if series.runs[-1] == latest[places[series]]]

    def runs_since(self, moment: datetime.datetime) -> set[int]:
        return {place for place, run in enumerate(self.runs) if run.started_at is None or run.started_at >= moment}

    def within(self, runs: Collection[int]) -> "History":
        """With only the changes that reached their new level in one of these runs."""
        kept = ([change for change in event.changes if change.after_run in runs] for event in self.events)
        events = [Event(changes) for changes in kept if changes]
        return replace(self, events=events, earlier_events=self.earlier_events + len(self.events) - len(events))


def history_of(
    observed: Observations, threshold: float = THRESHOLD, log: Log | None = None, accept_removed: bool = False
) -> History:
    """`threshold` is the smallest change that counts, as a share. Without a `log`, runs are in the order of time."""
    runs, series = arrange(observed, log or {})
    events = events_of(change for one in series for change in changes_in(one, threshold, accept_removed))
    return History(runs, series, events, threshold, observed.order, any(run.subject is not None for run in runs))
