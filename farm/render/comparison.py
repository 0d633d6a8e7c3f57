"""A comparison as text, as a pull request's comment, and as records."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from farm.analysis.regression.comparison import Change, Comparison
from farm.analysis.regression.verdicts import DOUBTFUL, FAILING, VERDICTS
from farm.analysis.sections import Setting
from farm.errors import ExitCode
from farm.records import parsed
from farm.render.exports import Record
from farm.render.markdown import table_line
from farm.render.screen import GAP, Screen
from farm.render.table import Column, Table
from farm.results.columns import Row, config_of
from farm.text.escaping import markdown, plain
from farm.text.words import counted, figure, in_order, spell_config, spell_inputs, spell_rival, spell_value, times

_FEW_CASES = 20  # so few that the unchanged ones are listed too
_MOST_OF_A_VERDICT = 500
_COMMENT_CHARACTERS = 60_000  # GitHub takes 65,536
_OUTCOMES = {ExitCode.FINE: "Passed", ExitCode.CASE_FAILED: "Failed", ExitCode.INCONCLUSIVE: "Inconclusive"}
_STYLES = dict.fromkeys(FAILING, "bad") | dict.fromkeys(DOUBTFUL, "doubt") | dict.fromkeys(("faster", "fixed"), "good")
_RANKS = {verdict: rank for rank, verdict in enumerate(VERDICTS)}


def text_lines(screen: Screen, comparison: Comparison, everything: bool) -> Iterator[str]:
    listed = _listed(comparison, everything)
    tables: dict[str, list[Change]] = defaultdict(list)
    for change, place in zip(listed, _places(comparison, listed), strict=True):
        tables[f"{change.row['benchmark']} {change.row['mode']}{place}"].append(change)
    for title, changes in tables.items():
        yield from screen.wrap(f"{title}: median µs", "bold")
        yield from _text_table(screen, changes, comparison.order)
        yield ""
    for fact in _facts(comparison, len(listed)):
        yield from screen.wrap(fact, "dim")
    style = {ExitCode.FINE: "good", ExitCode.CASE_FAILED: "bad"}.get(comparison.exit_code, "doubt")
    yield screen.paint(_headline(comparison), style)


def markdown_lines(comparison: Comparison, everything: bool) -> Iterator[str]:
    """Unless everything is asked for, it fits a comment."""
    listed = _listed(comparison, everything)
    lines: list[str] = []
    size = 0
    for change, place in zip(listed, _places(comparison, listed), strict=True):
        row = change.row
        case = f"{row['benchmark']} {_rival(change)} {row['mode']} {spell_inputs(row, comparison.order)}".rstrip()
        verdict = f"**{change.verdict}**" if change.verdict in FAILING else change.verdict
        cells = [verdict, markdown(case + place), *map(markdown, _times(change)), " ".join(_ratio(change)).strip()]
        line = table_line([*cells, "<br>".join(map(markdown, change.notes))])
        size += len(line) + 1
        if size > _COMMENT_CHARACTERS and not everything:
            break
        lines.append(line)
    yield f"### {_headline(comparison)}\n"
    if lines:
        yield table_line(["Verdict", "Case", "Base µs", "New µs", "New / base", "Notes"])
        yield table_line(["---", "---", "---:", "---:", "---:", "---"])
        yield from lines
        yield ""
    yield from (f"- {markdown(fact)}" for fact in _facts(comparison, len(lines)))


def change_records(comparison: Comparison) -> Iterator[Record]:
    for change in comparison.changes:
        row, base, new = change.row, change.base or {}, change.new or {}
        low, high = change.interval or (None, None)
        yield {
            "verdict": change.verdict,
            "case_id": row["case_id"],
            "benchmark": row["benchmark"],
            "mode": row["mode"],
            "provider": row["provider"],
            "params": parsed(row["params"]),
            "config": parsed(config_of(row)),
            "gpu_name": row["gpu_name"],
            "timer": row["timer"],
            "cache": row["cache"],
            "base_variant": base.get("variant"),
            "new_variant": new.get("variant"),
            "base_status": base.get("status"),
            "new_status": new.get("status"),
            "base_us": change.base_us,
            "new_us": change.new_us,
            "ratio": change.ratio,
            "ratio_low": low,
            "ratio_high": high,
            "notes": list(change.notes),
        }


def _listed(comparison: Comparison, everything: bool) -> list[Change]:
    """The worst verdict first, and within it the largest change."""
    changes = comparison.changes
    if not everything and len(changes) > _FEW_CASES:
        changes = [change for change in changes if change.notes or change.verdict not in ("same", "untimed")]
    ranked = sorted(changes, key=lambda c: (_RANKS[c.verdict], min(c.ratio, 1 / c.ratio) if c.ratio else 1))
    most = None if everything else _MOST_OF_A_VERDICT
    return [c for _, alike in itertools.groupby(ranked, lambda c: c.verdict) for c in itertools.islice(alike, most)]


def _places(comparison: Comparison, listed: Sequence[Change]) -> list[str]:
    """For each, as much of its setting as tells it from other cases."""

    def setting(change: Change) -> tuple[str | None, ...]:
        row = change.base if change.base and change.base["status"] == "ok" else change.row
        return row["gpu_name"], row["timer"], row["cache"]

    settings = set(map(setting, comparison.changes))
    varies = [len(set(filter(None, values))) > 1 for values in zip(*settings, strict=True)]

    def spell(values: tuple[str | None, ...]) -> str:
        gpu, timer, cache = Setting(*(value if shown else None for value, shown in zip(values, varies, strict=True)))
        return "".join(filter(None, [gpu and f" on {gpu}", timer and f", {timer} timer", cache and f", {cache} cache"]))

    spelled = {values: spell(values) for values in settings}
    return [spelled[setting(change)] for change in listed]


def _text_table(screen: Screen, changes: list[Change], order: Sequence[str]) -> Iterator[str]:
    names = [change.verdict for change in changes]
    verdicts = Column("", names, [_STYLES.get(name, "") for name in names], is_left_aligned=True)
    cases = [verdicts, *_case_columns(changes, order)]
    outcomes = zip(*((*_times(change), *_ratio(change)) for change in changes), strict=True)
    figures = Table(list(map(Column, ("base", "new", "ratio", ""), outcomes)))
    whole = Table([*cases, *figures.columns])
    rows: Iterable[tuple[str, ...]]
    if whole.width <= screen.width:
        rows = zip(whole.lines(screen))
    else:  # the case goes above its figures
        indent = " " * (screen.width - figures.width)
        rows = zip(Table(cases).lines(screen), (indent + line for line in figures.lines(screen)), strict=True)
    for lines, notes in zip(rows, [(), *(change.notes for change in changes)], strict=True):
        yield from lines
        for note in notes:
            yield screen.paint(f"{' ' * verdicts.width}{GAP * 2}{plain(note)}", "dim")


def _case_columns(changes: list[Change], order: Sequence[str]) -> Iterator[Column]:
    yield Column("provider", [_rival(change) for change in changes], is_left_aligned=True)
    points = [parsed(change.row["params"]) for change in changes]
    for name in in_order((name for point in points for name in point), order):
        yield Column(name, [spell_value(point[name]) if name in point else "" for point in points])
    if any(configs := [spell_config(change.row["config"]) for change in changes]):
        yield Column("config", configs)


def _rival(change: Change) -> str:
    variant = change.row["variant"]
    if change.base and change.base["variant"] != variant:
        variant = f"{change.base['variant'] or 'none'} → {variant or 'none'}"
    return spell_rival(change.row["provider"], variant)


def _times(change: Change) -> tuple[str, str]:
    return _time(change.base, change.base_us), _time(change.new, change.new_us)


def _time(row: Row | None, median: float | None) -> str:
    if row is None or row["status"] != "ok":
        return row["status"] if row else "-"
    if median is None:
        return "untimed" if row["value"] is None else f"value {figure(row['value'])}"
    return figure(median)


def _ratio(change: Change) -> tuple[str, str]:
    if change.ratio is None or change.interval is None:
        return "", ""
    return times(change.ratio), f"({change.interval[0]:.2f}–{change.interval[1]:.2f})"


def _headline(comparison: Comparison) -> str:
    counts = ", ".join(
        f"{comparison.counts[verdict]:,} {verdict}" for verdict in VERDICTS if comparison.counts[verdict]
    )
    return f"{_OUTCOMES[comparison.exit_code]}: {counts}"


def _facts(comparison: Comparison, listed: int) -> Iterator[str]:
    if unlisted := len(comparison.changes) - listed:
        yield f"Not listed: {counted(unlisted, 'case')}. --all lists every one."
    if comparison.surroundings:
        yield f"Also changed: {'; '.join(comparison.surroundings)}."
    if comparison.counts["incomparable"]:
        yield "Incomparable cases differ in GPU model, timer or cache. --across compares them anyway."
    if comparison.counts["missing"]:
        yield "Missing cases are in the base alone. If they are meant to go, add --accept-removed."
    if any(change.verdict == "inconclusive" and change.ratio and not change.notes for change in comparison.changes):
        yield "Inconclusive cases with no note are too noisy or too near the threshold to call. Measure them again."
    in_doubt = (change.row for change in comparison.changes if change.verdict in ("slower", "inconclusive"))
    if any(row["timer"] == "wall" for row in in_doubt):
        yield "Times by the wall clock move with the host's load. On a busy host, raise --drift."
    mean, limits = comparison.geometric_mean, comparison.limits
    allowed = f"Threshold {limits.threshold * 100:g}%, drift {limits.drift * 100:g}% or {limits.drift_us:g} µs."
    yield f"Geometric mean of new / base: {mean:.3f}×. {allowed}" if mean else allowed
