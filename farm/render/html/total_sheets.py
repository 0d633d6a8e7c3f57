"""The report's tables of where the time goes."""

from collections.abc import Sequence

from farm.analysis.totals import Part, Total
from farm.records import parsed
from farm.render.html.sheets import Body, Line, Sheet, head_of, terms_of
from farm.render.totals import figures_of
from farm.text.escaping import plain
from farm.text.words import shortened, spell_point

_LONGEST_LABEL = 400


def total_sheet(total: Total, parts: Sequence[Part], order: Sequence[str]) -> Sheet:
    """`parts` are its benchmarks or its points."""
    figures, names = figures_of(total), ["benchmark", "point"] if parts[0].params else ["benchmark"]
    lines = []
    for part in parts:
        point = parsed(part.params or "{}")
        labels = [plain(part.benchmark), plain(shortened(spell_point(point, order), _LONGEST_LABEL))][: len(names)]
        terms = terms_of({"benchmark": part.benchmark}, point)
        lines.append(Line(terms, labels=labels, head=head_of(names, labels, bare="point")))

    def cells(part: Part) -> str:
        return "".join(f"<td>{one.text(part)}</td>" for one in figures)

    keys = [[one.value(part) for one in figures] for part in parts]
    body = Body(list(map(cells, parts)), keys, footer=f'<tr><th scope="row">all</th>{cells(total.whole)}</tr>')
    return Sheet(names, [plain(one.heading) for one in figures], lines, [body])
