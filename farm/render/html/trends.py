"""What a report of many runs opens on: a plot for each benchmark, the lasting changes, and every case."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from farm.analysis.history.changes import WORSE, Change
from farm.analysis.history.events import Event
from farm.analysis.history.series import Series
from farm.analysis.history.timeline import History
from farm.analysis.sections import Rival
from farm.analysis.trends import relative_times
from farm.render.history import Commands, event_facts, facts, headline, title
from farm.render.html.charts import Chart, Spec, Tip
from farm.render.html.lists import case_terms
from farm.render.html.looks import Look, look_of, looks_of
from farm.render.html.packing import packed
from farm.render.html.plots import Chapter, Plot
from farm.render.html.sheets import Body, Line, Sheet
from farm.render.html.trend_charts import Marked, Values, bounds_of, caption_of, change_rows, trend_spec
from farm.text.escaping import html, plain
from farm.text.words import counted, figure, spell_case, spell_rival, times

CASES_IN_A_PART = 50  # the page unpacks a part to draw one of its cases

_MOST_OVERVIEWS = 60
_MOST_EVENTS = 50
_MOST_CASES_DRAWN = 4  # of an event


class Account(NamedTuple):
    """An event, as the page tells it."""

    number: int
    title: str
    is_worse: bool
    when: str
    facts: list[str]
    command: str | None
    cases: int
    plot: Plot


class _Drawn(NamedTuple):
    """One line of a plot."""

    look: Look
    values: Values  # by run; NaN where there is none
    words: dict[int, str]  # by run, for the tips
    failed: Sequence[int] = ()


class Trends:
    def __init__(self, history: History, commands: Commands, chapters: Sequence[Chapter]) -> None:
        self.history, self.headline, self.facts = history, headline(history), list(facts(history, True))
        self._commands = commands
        self._looks = {(one.section.benchmark, rival): look for one in chapters for rival, look in one.looks.items()}
        self._captions = list(map(caption_of, history.runs))
        self._changes: dict[Series, list[tuple[int, Change]]] = defaultdict(list)  # each with its event's number
        for number, event in enumerate(history.events, 1):
            for change in event.changes:
                self._changes[change.series].append((number, change))
        self._series = sorted(history.series, key=lambda one: min([math.inf, *(n for n, _ in self._changes[one])]))
        self._groups: dict[tuple[str, str, str], list[Series]] = defaultdict(list)
        for one in self._series:
            if len(one.runs) > 1 and len(one.timed):
                self._groups[one.case["benchmark"], one.case["mode"], one.gpu].append(one)

    @cached_property
    def overviews(self) -> list[Plot]:
        """Those with the worst changes first."""
        return [self._overview(*key, some) for key, some in list(self._groups.items())[:_MOST_OVERVIEWS]]

    @property
    def unplotted(self) -> int:
        return len(self._groups) - len(self.overviews)

    @cached_property
    def accounts(self) -> list[Account]:
        return [self._account(number, event) for number, event in enumerate(self.history.events[:_MOST_EVENTS], 1)]

    def named_plots(self) -> Iterator[tuple[str, Plot]]:
        yield from ((f"{plot.title} trend", plot) for plot in self.overviews)
        yield from ((f"change {account.number}", account.plot) for account in self.accounts)

    def sheet(self) -> Sheet:
        has_gpus = len({one.gpu for one in self._series}) > 1
        lines, cells, keys = [], [], []
        for number, one in enumerate(self._series):
            name = plain(spell_case(one.case, self.history.order) + f" on {one.gpu}" * has_gpus)
            latest = None if np.isnan(one.us[-1]) else float(one.us[-1])
            status = figure(latest) if latest else one.context(-1)["status"].replace("ok", "-")
            changes = sorted(self._changes[one], key=lambda pair: pair[1].after)
            ratios = [change.ratio for _, change in changes if change.ratio]
            words = [f"#{event} {_spell_change(change)}" for event, change in changes]
            marks = (
                f'<span class="{"bad" if change.kind in WORSE else "good"}">{text}</span>'
                for (_, change), text in zip(changes, words, strict=True)
            )
            lines.append(Line(case_terms(one.case), plain(" ".join([name, *words, "" if latest else status]))))
            keys.append([name, latest, math.prod(ratios) if ratios else None])
            cells.append(
                f'<td><button class="case" data-case="{number}" aria-expanded="false">{html(name)}</button></td>'
                f'<td class="{"failed" * bool(one.failed[-1])}" data-unit="{" µs" * bool(latest)}">{html(status)}</td>'
                f"<td>{' '.join(marks)}</td>"
            )
        return Sheet([], ["Case", "Latest", "Changes"], lines, [Body(cells, keys)])

    def packed_cases(self) -> Markup:
        """What every case's plot shares, and then the cases in parts."""
        shared = {"captions": self._captions, "spec": trend_spec(self.history.runs, [look_of(0, "")], [], [], [0, 1])}
        starts = range(0, len(self._series), CASES_IN_A_PART)
        parts = ([self._case(one) for one in self._series[start : start + CASES_IN_A_PART]] for start in starts)
        return Markup(" ").join([packed(shared), *map(packed, parts)])

    def _case(self, series: Series) -> Spec:
        bounds = bounds_of([series.us])
        digits = 4 - math.floor(math.log10(np.nanmin(series.us, initial=bounds[1])))
        marked = [_marked(change, f"#{number} {_spell_change(change)}") for number, change in self._changes[series]]
        return {
            "runs": series.runs.tolist(),
            "us": series.us.round(digits).tolist(),
            "failures": {at: plain(series.context(at)["status"]) for at in np.flatnonzero(series.failed).tolist()},
            "changes": change_rows(marked, self.history.runs),
            "bounds": bounds,
        }

    def _overview(self, benchmark: str, mode: str, gpu: str, some: list[Series]) -> Plot:
        by_rival: dict[Rival, list[Series]] = defaultdict(list)
        moved: dict[int, list[Change]] = defaultdict(list)
        for one in some:
            by_rival[one.case["provider"], one.case["variant"]].append(one)
            for number, change in self._changes[one]:
                moved[number].append(change)
        known = {rival: look.number for rival in by_rival if (look := self._looks.get((benchmark, rival)))}
        lines = []
        looks = looks_of({rival: spell_rival(*rival) for rival in by_rival}, known)
        for rival, look in sorted(looks.items(), key=lambda pair: pair[1].number):
            values = relative_times(by_rival[rival], len(self.history.runs))
            words = {int(run): f"{values[run]:.3f}× the first run's time" for run in np.flatnonzero(~np.isnan(values))}
            lines.append(_Drawn(look, values, words))
        marked = [_marked(Event(moved[n]).lead, f"#{n}: {title(Event(moved[n]))}") for n in sorted(moved)]
        subtitle = f"geomean time, first run = 1 · {counted(len(some), 'case')} · {gpu}"
        return self._plot(f"{benchmark} {mode}", subtitle, lines, marked)

    def _account(self, number: int, event: Event) -> Account:
        lead, lines = event.lead, []
        for place, change in enumerate(event.changes[:_MOST_CASES_DRAWN]):
            one = change.series
            level = change.before_us or (np.nanmedian(one.us) if len(one.timed) else 1)
            values = np.full(len(self.history.runs), np.nan)
            values[one.runs] = one.us / level
            words = {
                run: one.context(at)["status"] if math.isnan(us) else f"{figure(us)} µs"
                for at, (run, us) in enumerate(zip(one.runs.tolist(), one.us.tolist(), strict=True))
            }
            look = look_of(place, spell_case(one.case, self.history.order))
            lines.append(_Drawn(look, values, words, one.runs[one.failed].tolist()))
        which = f" · the {len(lines)} largest of {len(event.changes):,}" if len(lines) < len(event.changes) else ""
        subtitle = f"time over the {'time before the change' if lead.before_us else 'usual time'}{which}"
        plot = self._plot(f"#{number}: {title(event)}", subtitle, lines, [_marked(lead, f"#{number} {event.kind}")])
        return Account(
            number,
            title(event),
            event.kind in WORSE,
            "up to " * lead.is_gradual + " · ".join(self._captions[lead.after_run]),
            list(event_facts(self.history, event)),
            self._commands(event),
            len(event.changes),
            plot,
        )

    def _plot(self, title: str, subtitle: str, lines: list[_Drawn], marked: list[Marked]) -> Plot:
        points: list[Spec] = []
        readings: dict[int, list[str]] = defaultdict(list)
        for look, values, words, failed in lines:
            for run, text in words.items():
                value = {} if math.isnan(values[run]) else {"y": round(float(values[run]), 4)}
                points.append({"line": look.number, "x": run, **value, **({"failed": 1} if run in failed else {})})
                readings[run].append(plain(f"{look.name}: {text}"))
        changes = change_rows(marked, self.history.runs)
        for row in changes:
            readings[row["x"]].append(row["words"])
        tips = [Tip(run, None, self._captions[run] + readings[run]) for run in sorted(readings)]
        looks = [line.look for line in lines]
        spec = trend_spec(self.history.runs, looks, points, changes, bounds_of(line.values for line in lines))
        remarks = ["× marks a run in which the case failed."] * any(line.failed for line in lines)
        return Plot("", title, subtitle, looks, Chart(spec, tips, remarks))


def _marked(change: Change, words: str) -> Marked:
    return Marked(
        change.before_run, change.after_run, change.kind in WORSE, change.is_gradual, change.after_commit, words
    )


def _spell_change(change: Change) -> str:
    return f"{change.kind} {times(change.ratio)}" if change.ratio else change.kind
