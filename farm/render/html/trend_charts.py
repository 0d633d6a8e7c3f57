"""Lines over runs, with the changes marked and their commits named."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from farm.analysis.history.observations import Run
from farm.analysis.history.series import clean
from farm.render.html.charts import BAD, CROSS, GOOD, Scale, Spec, at, mark_of, with_axes
from farm.render.html.looks import Look
from farm.text.escaping import plain
from farm.text.words import shortened

Values = NDArray[np.float64]

_MOST_MARKERS = 40
_TICKS = 5
_ROOM_FOR_LABEL = 0.2  # of the axis
_FEWEST_TO_CLAMP = 8
_LEAST_SPAN = 0.05  # so that noise does not fill the plot


class Marked(NamedTuple):
    """A change, between two places in the order of runs."""

    before: int
    after: int
    is_worse: bool
    is_gradual: bool
    commit: str | None
    words: str  # for the tip


def spell_commit(commit: str, length: int = 12) -> str:
    return clean(commit)[:length] + commit.removeprefix(clean(commit))


def caption_of(run: Run) -> list[str]:
    """The first lines of a tip."""
    when = f"{run.started_at:%Y-%m-%d %H:%M}" if run.started_at else ""
    commit = f"{spell_commit(run.commit)} {shortened(run.subject or '', 60)}".strip() if run.commit else ""
    return [plain(line) for line in (f"{when} {run.file.name}".strip(), commit) if line]


def change_rows(changes: Iterable[Marked], runs: Sequence[Run]) -> list[Spec]:
    """Where their labels would overlap, the earlier in `changes` has one."""
    rows: list[Spec] = []
    for before, after, is_worse, is_gradual, commit, words in changes:
        has_room = all(abs(after - row["x"]) > _ROOM_FOR_LABEL * len(runs) for row in rows if row["label"])
        is_named = has_room and not is_gradual
        row: Spec = {"from": before, "x": after, "colour": BAD if is_worse else GOOD, "words": plain(words)}
        row["label"] = plain(spell_commit(commit, 7) if commit else _day(runs[after])) * is_named
        row["align"] = "right" if after > len(runs) * 0.85 else "center"
        rows.append(row | {"strength": 0.9 if is_named else 0 if is_gradual else 0.3})
    return rows


def bounds_of(lines: Iterable[Values]) -> list[float]:
    """One bad night would flatten every step, so a single run that is far off is left outside."""
    known = [values for line in lines if len(values := line[~np.isnan(line)])]
    if not known:
        return [0, 1]
    lasting = np.concatenate([one if len(one) < _FEWEST_TO_CLAMP else _medians_of_three(one) for one in known])
    low, high, every = lasting.min(), lasting.max(), np.concatenate(known)
    reach = max(high - low, _LEAST_SPAN * high)
    low, high = max(every.min(), low - reach), min(every.max(), high + reach)
    margin = max(0.05 * (high - low), (_LEAST_SPAN * high - (high - low)) / 2)
    return [float(max(low - margin, 0)), float(high + margin)]


def trend_spec(
    runs: Sequence[Run], looks: Sequence[Look], points: list[Spec], changes: list[Spec], bounds: list[float]
) -> Spec:
    """A point has `line` (a look's number), `x`, and `y` or `failed`. trends.js fills in these three for one case."""
    ticks = sorted({round(place) for place in np.linspace(0, len(runs) - 1, _TICKS)})
    floor, colour = {"signal": "height"}, {"field": "colour"}
    upright = {"x": at("x"), "y": 0, "y2": floor, "opacity": {"field": "strength"}}
    marks = [
        mark_of("rule", "changes", x=at("x", "from"), x2=at("x"), y=floor, stroke=colour, strokeWidth=5, opacity=0.6),
        mark_of("rule", "changes", **upright, stroke=colour, strokeDash=[4, 3]),
        mark_of("text", "changes", x=at("x"), y=-4, text={"field": "label"}, align={"field": "align"}, fill=colour),
        *(_line(look, len(runs) <= _MOST_MARKERS) for look in looks),
    ]
    spec = with_axes(Scale(0, max(len(runs) - 1, 1), ticks=ticks), "", Scale(bounds[0], bounds[1]), marks)
    labels = [[_day(runs[place]), plain(clean(runs[place].commit or "")[:7])] for place in ticks]
    spec["scales"][1]["clamp"] = True
    spec["scales"].append({"name": "run", "type": "ordinal", "domain": ticks, "range": labels})
    spec["axes"][0] |= {
        "labelFlush": 20,
        "labelOverlap": "parity",
        "title": None,
        "encode": {"labels": {"update": {"text": {"scale": "run", "field": "value"}}}},
    }
    return spec | {"data": [{"name": "points", "values": points}, {"name": "changes", "values": changes}]}


def _line(look: Look, is_marked: bool) -> Spec:
    tests = {"own": "true", "failed": "datum.failed", "marked": "datum.y" if is_marked else "false"}
    data = [
        {
            "name": name,
            "source": "points",
            "transform": [{"type": "filter", "expr": f"datum.line == {look.number} && {test}"}],
        }
        for name, test in tests.items()
    ]
    place = {"x": at("x"), "y": at("y")}
    marks = [
        mark_of(
            "line",
            "own",
            **place,
            defined={"signal": "!!datum.y"},
            stroke=look.colour,
            strokeWidth=1.4,
            strokeJoin="round",
            strokeCap="round",
        ),
        mark_of("symbol", "marked", **place, shape=look.marker, size=26, fill=look.colour),
        mark_of("symbol", "failed", x=at("x"), y=6, shape=CROSS, size=36, stroke=look.colour),
    ]
    return {"type": "group", "role": f"scope rival rival-{look.number}", "data": data, "marks": marks}


def _medians_of_three(values: Values) -> Values:
    return np.sort([values[:-2], values[1:-1], values[2:]], axis=0)[1]


def _day(run: Run) -> str:
    return f"{run.started_at:%Y-%m-%d}" if run.started_at else plain(shortened(run.file.stem, 12))
