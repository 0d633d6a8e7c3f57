"""A history as text, as Markdown, and as records."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from farm.analysis.history.changes import KINDS, WORSE, Change
from farm.analysis.history.events import Event
from farm.analysis.history.observations import Run
from farm.analysis.history.series import Series, clean
from farm.analysis.history.shifts import LASTING_AT_AN_END
from farm.analysis.history.timeline import History
from farm.records import parsed
from farm.render.exports import Record
from farm.render.markdown import table_line
from farm.render.screen import GAP, Screen
from farm.render.table import Column, Table
from farm.results.columns import config_of
from farm.text.escaping import markdown, plain
from farm.text.words import counted, figure, shortened, some_of, spell_case, times

Commands = Callable[[Event], str | None]  # gives the command that bisects an event

FIELDS = (
    *("event", "kind", "case_id", "benchmark", "provider", "mode", "variant", "params", "config", "gpu_name", "ratio"),
    *("before_us", "after_us", "before_run", "after_run", "before_commit", "after_commit", "gradual", "undone"),
    *("notes", "bisect"),
)
_MOST_EVENTS, _MOST_CASES, _MOST_NOTES = 30, 8, 4
_HEADINGS = ("before µs", "after µs", "ratio")


def text_lines(screen: Screen, history: History, commands: Commands, everything: bool) -> Iterator[str]:
    for event in history.events[: None if everything else _MOST_EVENTS]:
        yield from screen.wrap(title(event), "bad" if event.kind in WORSE else "good")
        for fact in event_facts(history, event):
            yield from screen.wrap(fact, indent=GAP)
        cases, *figures = zip(*_case_lines(history, event, everything), strict=True)
        table = Table([*map(Column, _HEADINGS, figures), Column("case", cases, is_left_aligned=True)])
        yield from (GAP + line for line in table.lines(screen))
        if unlisted := len(event.changes) - len(cases):
            yield screen.paint(f"{GAP}and {unlisted:,} more; --all lists them", "dim")
        if command := commands(event):
            yield GAP + plain(command)
        yield ""
    for fact in facts(history, everything):
        yield from screen.wrap(fact, "dim")
    yield from screen.wrap(headline(history), "bad" if history.exit_code else "good")


def markdown_lines(history: History, commands: Commands, everything: bool) -> Iterator[str]:
    yield f"### {headline(history)}\n"
    for event in history.events[: None if everything else _MOST_EVENTS]:
        yield f"#### {markdown(title(event))}\n"
        yield from (f"- {markdown(fact)}" for fact in event_facts(history, event))
        lines = _case_lines(history, event, everything)
        yield "\n" + table_line(["Case", "Before µs", "After µs", "Ratio"])
        yield table_line(["---", "---:", "---:", "---:"])
        yield from (table_line(map(markdown, line)) for line in lines)
        if unlisted := len(event.changes) - len(lines):
            yield table_line([f"and {unlisted:,} more", "", "", ""])
        yield f"\n```sh\n{plain(command)}\n```\n" if (command := commands(event)) else ""
    yield from (f"- {markdown(fact)}" for fact in facts(history, everything))


def change_records(history: History, commands: Commands) -> Iterator[Record]:
    """Each has the `FIELDS`."""
    for number, event in enumerate(history.events, 1):
        command = commands(event)
        for change in event.changes:
            case = change.series.case
            record = case | {
                "event": number,
                "kind": change.kind,
                "params": parsed(case["params"]),
                "config": parsed(config_of(case)),
                "ratio": change.ratio,
                "before_us": change.before_us,
                "after_us": change.after_us,
                "before_run": history.runs[change.before_run].id,
                "after_run": history.runs[change.after_run].id,
                "before_commit": change.before_commit,
                "after_commit": change.after_commit,
                "gradual": change.is_gradual,
                "undone": change.is_undone,
                "notes": [*change.surroundings(), *change.notes()],
                "bisect": command,
            }
            yield {name: record[name] for name in FIELDS}


def title(event: Event) -> str:
    what = (
        f"{event.kind} little by little" if event.lead.is_gradual and event.kind in ("slower", "faster") else event.kind
    )
    size = f", {times(event.ratio)}" if event.ratio and event.kind != "unchecked" else ""
    undone = sum(change.is_undone for change in event.changes)
    since = "" if not undone else " (since undone)" if undone == len(event.changes) else f" ({undone:,} since undone)"
    return f"{counted(len(event.changes), 'case')} {what} on {event.gpu}{size}{since}"


def event_facts(history: History, event: Event) -> Iterator[str]:
    lead = event.lead
    yield f"Before: {_spell_run(history.runs[lead.before_run], lead.before_commit)}"
    yield f"After:  {_spell_run(history.runs[lead.after_run], lead.after_commit)}"
    if surroundings := event.surroundings():
        yield f"Also changed: {some_of(surroundings, 8, '; ')}."
    if all(change.has_same_code for change in event.changes):
        yield "The benchmarks' own code is the same on both sides."
    notes = Counter(note for change in event.changes for note in change.notes())
    for note, count in notes.most_common(_MOST_NOTES):
        yield f"In {counted(count, 'case')}, {note}" if len(event.changes) > 1 else note


def _spell_run(run: Run, commit: str | None) -> str:
    words = [f"{run.started_at:%Y-%m-%d}" if run.started_at else "", f"({run.file.name})"]
    if commit:
        subject = run.subject if commit == run.commit else None
        words += ["at", clean(commit)[:12] + commit.removeprefix(clean(commit)), shortened(subject or "", 60)]
    return " ".join(filter(None, words))


def _case_lines(history: History, event: Event, everything: bool) -> list[tuple[str, ...]]:
    listed = event.changes[: None if everything else _MOST_CASES]
    return [(spell_case(change.series.case, history.order), *_figures(change)) for change in listed]


def _figures(change: Change) -> tuple[str, str, str]:
    if change.before_us and change.after_us and change.ratio:
        return figure(change.before_us), figure(change.after_us), times(change.ratio)
    if change.kind == "unchecked":
        return "checked", "unchecked", ""
    before, after = (change.series.context(at)["status"] for at in (change.before, change.after))
    return before, after, ""


def headline(history: History) -> str:
    counts = Counter(event.kind for event in history.events)
    kinds = ", ".join(f"{counts[kind]:,} {kind}" for kind in KINDS if counts[kind])
    if not kinds:
        return "No lasting change" + " within --since" * bool(history.earlier_events)
    return f"{counted(len(history.events), 'event')}: {kinds}"


def facts(history: History, everything: bool) -> Iterator[str]:
    if not everything and len(history.events) > _MOST_EVENTS:
        yield f"Not listed: {counted(len(history.events) - _MOST_EVENTS, 'event')}. --all lists every one."
    if history.earlier_events:
        yield f"Before --since: {counted(history.earlier_events, 'event')}."
    if off := history.unconfirmed():
        yield f"Slower or failing in the latest run alone, which is no change yet: {_some_cases(history, off)}."
    if lapsed := history.lapsed():
        yield f"Missing from the latest run alone, which is no change yet: {_some_cases(history, lapsed)}."
    if failing := history.failing():
        yield f"Failing in the latest run, and not listed as broken: {_some_cases(history, failing)}."
    if untimed := [one for one in history.series if not one.timed.size and not one.failed.any()]:
        yield f"Never timed, so followed only for failures: {_some_cases(history, untimed)}."
    fewest = 2 * LASTING_AT_AN_END
    if short := [one for one in history.series if 0 < one.timed.size < fewest and not one.failed[-1]]:
        yield f"Timed in fewer than {fewest} runs, too few to show a change: {_some_cases(history, short)}."
    dates = [run.started_at for run in history.runs if run.started_at]
    span = f" from {min(dates):%Y-%m-%d} to {max(dates):%Y-%m-%d}" if dates else ""
    yield (
        f"{counted(len(history.series), 'case')} in {counted(len(history.runs), 'run')}{span}, in the order of "
        f"{'their commits' if history.is_by_commit else 'time'}. Threshold {history.threshold * 100:g}%."
    )


def _some_cases(history: History, series: Sequence[Series]) -> str:
    return some_of((spell_case(one.case, history.order) for one in series), 2, "; ")
