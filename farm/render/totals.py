"""Where the time of weighted points goes, for a terminal and as Markdown. The report has the same columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from farm.analysis.totals import Part, Total
from farm.records import parsed
from farm.render.markdown import table_line
from farm.render.screen import GAP, Screen
from farm.render.table import Column, Table
from farm.text.escaping import markdown
from farm.text.words import counted, figure, shortened, some_of, spell_point

_MOST_LINES = 15
_SHORTEST_LABEL = 40
_ID_LENGTH = 8


class Figure(NamedTuple):
    heading: str
    value: Callable[[Part], float | None]
    spell: Callable[[float], str] = "{:.1%}".format

    def text(self, part: Part) -> str:
        return "-" if (value := self.value(part)) is None else self.spell(value)


def figures_of(total: Total) -> list[Figure]:
    def saving(provider: str) -> Figure:
        return Figure(f"{provider} saves", lambda part: total.share(part.savings_us.get(provider)))

    figures = [
        Figure("share", lambda part: total.share(part.time_us)),
        Figure("µs", lambda part: part.time_us, figure),
        Figure("weight", lambda part: part.weight, "{:,.10g}".format),
        *map(saving, total.whole.savings_us),
    ]
    if len(total.whole.savings_us) > 1:
        figures.append(Figure("best saves", lambda part: total.share(part.best_saving_us)))
    if total.whole.ceiling_saving_us is not None:
        figures.append(Figure("ceiling saves", lambda part: total.share(part.ceiling_saving_us)))
    return figures


def headline(total: Total) -> str:
    if not total.points:
        return f"{total.title}: no weighted point was timed"
    return f"{total.title}: {figure(total.whole.time_us)} µs in all, with {some_of(total.baselines)}"


def remarks_of(total: Total) -> list[str]:
    remarks = []
    if total.untimed:
        names = some_of(dict.fromkeys(part.benchmark for part in total.untimed))
        remarks.append(
            f"The total lacks {counted(len(total.untimed), 'point')} at which the baseline has no time: {names}."
        )
    if total.whole.savings_us:
        remarks.append("A saving is a share of the total, with the provider used only where it is right and faster.")
    if total.whole.ceiling_saving_us is not None:
        remarks.append("The ceiling is the time that the card needs for a point's bytes or flops.")
    return remarks


def _tables(total: Total, order: Sequence[str]) -> Iterator[tuple[str, list[tuple[str, Part]]]]:
    """Each with the heading of its labels. The whole ends the first."""
    points = [(f"{one.benchmark} {spell_point(parsed(one.params), order)}", one) for one in total.points[:_MOST_LINES]]
    if len(total.benchmarks) > 1:
        benchmarks = [(one.benchmark, one) for one in total.benchmarks[:_MOST_LINES]]
        yield _some("benchmark", len(total.benchmarks)), [*benchmarks, ("all", total.whole)]
        yield _some("point", len(total.points)), points
    elif points:
        yield _some("point", len(total.points)), [*points, ("all", total.whole)]


def _some(noun: str, count: int) -> str:
    return noun if count <= _MOST_LINES else f"{_MOST_LINES} of {counted(count, noun)}"


def terminal_lines(screen: Screen, totals: Sequence[Total], order: Sequence[str]) -> Iterator[str]:
    for total in totals:
        yield ""
        yield from screen.wrap(f"Where the time goes, {headline(total)}", "bold")
        for heading, lines in _tables(total, order):
            columns = [
                Column(one.heading.rsplit(" ", 1), [one.text(part) for _, part in lines]) for one in figures_of(total)
            ]
            if any(ids := [part.case_id[:_ID_LENGTH] for _, part in lines]):
                columns.append(Column("case", ids))
            room = max(screen.width - Table(columns).width - len(GAP), _SHORTEST_LABEL)
            labels = Column(heading, [shortened(label, room) for label, _ in lines], is_left_aligned=True)
            table = Table([*columns, labels])
            yield from table.heading_lines(screen)
            yield screen.paint("─" * min(table.width, screen.width), "dim")
            yield from table.body_lines(screen)
            yield ""
        for remark in remarks_of(total):
            yield from screen.wrap(remark, "dim")
        if total.points:
            yield from screen.wrap("`farm profile FILE CASE` says what bounds a case on a GPU.", "dim")


def markdown_lines(totals: Sequence[Total], order: Sequence[str]) -> Iterator[str]:
    for total in totals:
        yield f"### Where the time goes, {markdown(headline(total))}\n"
        figures = figures_of(total)
        for heading, lines in _tables(total, order):
            yield table_line([heading, *(markdown(one.heading) for one in figures)])
            yield table_line(["---", *["---:"] * len(figures)])
            yield from (table_line([markdown(label), *(one.text(part) for one in figures)]) for label, part in lines)
            yield ""
        yield from (f"{markdown(remark)}\n" for remark in remarks_of(total))
