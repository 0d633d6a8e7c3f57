"""The report's other tables: the winners of tuning, the failures, and the cases of a warning."""

from collections.abc import Sequence

from farm.analysis.best import Contest
from farm.analysis.notes import Note, Notes, repro_command
from farm.records import parsed
from farm.render.best import doubts_of, no_winner
from farm.render.html.sheets import Body, Line, Sheet, head_of, terms_of
from farm.results.columns import Row, config_of
from farm.text.escaping import html, plain
from farm.text.words import cause, figure, in_order, spell_case, spell_config, spell_value, times

_LONGEST_DETAIL = 8000


def winner_sheet(contests: Sequence[Contest], order: Sequence[str]) -> Sheet:
    points = [parsed(contest.row["params"]) for contest in contests]
    names = in_order((name for point in points for name in point), order) or [""]
    lines, cells, keys = [], [], []
    for contest, point in zip(contests, points, strict=True):
        row, gain, has_winner = contest.row, contest.gain, contest.has_winner
        labels = [plain(spell_value(point[name])) if name in point else "" for name in names]
        best, default = (row[name] if has_winner else None for name in ("median_us", "default_us"))
        config = plain(spell_config(row["config"]) if has_winner else no_winner(contest))
        doubts = "".join(f" ({doubt})" for doubt in doubts_of(contest))
        terms = terms_of(point, parsed(row["config"]) if has_winner else {})
        lines.append(Line(terms, doubts if has_winner else config, labels, head_of(names, labels)))
        keys.append([gain, best, default, config])
        spans = "".join(f"<td>{'-' if us is None else figure(us)}</td>" for us in (best, default))
        words = f'<code>{html(config)}</code><span class="doubt">{doubts}</span>' if has_winner else html(config)
        kind = "text" if has_winner else "text failed"
        cells.append(f'<td><strong>{times(gain) if gain else "-"}</strong></td>{spans}<td class="{kind}">{words}</td>')
    return Sheet(names, ["gain", "best µs", "default µs", "config"], lines, [Body(cells, keys)])


def failure_anchors(notes: Notes) -> dict[int, str]:
    """By the `id` of the row."""
    return {id(row): f"failure-{number}" for number, (row, _) in enumerate(notes.failures, 1)}


def failure_sheet(notes: Notes, order: Sequence[str]) -> Sheet:
    anchors = failure_anchors(notes)
    lines, cells, keys = [], [], []
    for row, file in notes.failures:
        case = _case(row, notes.origins[file, row["run_id"]], order)
        keys.append([plain(row["status"]), *case, plain(cause(row["detail"]))])
        lines.append(Line(case_terms(row), " ".join(keys[-1]), anchor=anchors[id(row)]))
        cells.append(f'<td class="failed">{html(row["status"])}</td>{_cells(case)}{_cause(row, file)}')
    return Sheet([], ["Status", *_case_headings(notes), "Cause"], lines, [Body(cells, keys)])


def note_sheet(note: Note, notes: Notes, order: Sequence[str]) -> Sheet:
    rows = [(row, _case(row, notes.origins[who[-1]], order)) for who, some in note.rows.items() for row in some]
    body = Body([_cells(case) for _, case in rows], [case for _, case in rows])
    return Sheet([], _case_headings(notes), [Line(case_terms(row), " ".join(case)) for row, case in rows], [body])


def _case_headings(notes: Notes) -> list[str]:
    return ["Case", "Run"] if len(notes.origins) > 1 else ["Case"]


def _case(row: Row, origin: str, order: Sequence[str]) -> list[str]:
    gpu = f" on {row['gpu_model']}" if row["gpu_model"] else ""
    return [plain(text) for text in (spell_case(row, order) + gpu, origin) if text]


def _cells(texts: list[str]) -> str:
    return "".join(f"<td>{html(text)}</td>" for text in texts)


def case_terms(row: Row) -> dict[str, str]:
    names = {name: row[name] for name in ("benchmark", "provider", "mode", "variant", "status") if row.get(name)}
    return terms_of(names, parsed(row["params"]), parsed(config_of(row)))


def _cause(row: Row, file: str | None) -> str:
    detail, command = row["detail"] or "", repro_command(row, file)
    words = html(cause(detail))
    if detail != cause(detail):
        rest = detail.removeprefix(cause(detail)).strip("\n")
        rest = rest if len(rest) <= _LONGEST_DETAIL else "…" + rest[-_LONGEST_DETAIL:]
        lines = "\n".join(map(html, rest.split("\n")))
        words = f"<details><summary>{words}</summary><pre>{lines}</pre></details>"
    return f'<td class="cause">{words}<code>{html(command)}</code></td>'
