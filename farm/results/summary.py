"""The closing table: parameters down and providers across, then failures and warnings."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from farm.records import FAILED, RETRIED, STATUSES, Run
from farm.results.rows import Row

_MAX_LINES = 120
_MAX_NOTES = 10


@dataclass
class _Section:
    providers: dict[str, None] = field(default_factory=dict)
    lines: dict[str, dict[str, Row]] = field(default_factory=dict)  # by parameters, then by provider


class Summary:
    """Keeps what the table needs of a stream of rows, in bounded memory."""

    def __init__(self, run: Run) -> None:
        self.counts: Counter[str] = Counter()
        self._run = run
        self._sections: dict[tuple[str, str, str | None], _Section] = defaultdict(_Section)
        self._lines = self._left_out = 0
        self._failures: list[Row] = []
        self._notes: Counter[str] = Counter()

    @property
    def has_failures(self) -> bool:
        return any(self.counts[status] for status in FAILED)

    def watching(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            self.add(row)
            yield row

    def add(self, row: Row) -> None:
        self.counts[row["status"]] += 1
        notes = [f"warning: {warning}" for warning in row["warnings"]]
        if row["status"] in RETRIED:
            if len(self._failures) < _MAX_NOTES:
                self._failures.append(row)
        elif row["detail"]:
            notes.append(f"{row['status']}: {row['detail']}")
        for words in notes:
            note = f"{row['benchmark']} {row['provider']}, {words}"
            if note in self._notes or len(self._notes) < _MAX_NOTES:
                self._notes[note] += 1
        section = self._sections[row["benchmark"], row["mode"], row["gpu_model"]]
        if row["params"] not in section.lines and self._lines < _MAX_LINES:
            section.lines[row["params"]] = {}
            self._lines += 1
        if row["params"] in section.lines:
            section.providers[row["provider"]] = None
            section.lines[row["params"]][row["provider"]] = row
        else:
            self._left_out += 1

    def print(self, console: Console) -> None:
        for (benchmark, mode, _), section in self._sections.items():
            if section.lines:
                self._print_section(console, f"{benchmark} {mode}", section)
        if self._left_out:
            console.print(f"{self._left_out:,} more rows are not shown.")
        for row in self._failures:
            case = f"{row['benchmark']} {row['provider']} {row['mode']} {self._spell(row['params'])}"
            cause = (row["detail"] or "").partition("\n")[0][:300]
            console.print(Text.assemble((row["status"], "red"), " ", plain(case), "\n  ", plain(cause)), soft_wrap=True)
        if (unlisted := sum(self.counts[status] for status in RETRIED) - len(self._failures)) > 0:
            console.print(f"{unlisted:,} more failures are not shown; the `detail` column has each cause.")
        for note, count in self._notes.items():
            console.print(Text(f"{count:,}× {plain(note)[:300]}", "dim"), soft_wrap=True)
        console.print(f"{self._run.cases:,} cases: {spell_counts(self.counts)}")

    def _print_section(self, console: Console, title: str, section: _Section) -> None:
        rows = [row for line in section.lines.values() for row in line.values()]
        cards = ", ".join(dict.fromkeys(row["gpu_name"] or "CPU" for row in rows if row.get("worker")))
        baselines = ", ".join(dict.fromkeys(row["baseline"] for row in rows if row.get("speedup")))
        legend = "median µs" + (f", speedup over {baselines}" if baselines else "")
        heading = Text.assemble((plain(title), "bold"), plain(f" on {cards}" if cards else ""), plain(f": {legend}"))
        console.print(heading, soft_wrap=True)
        points = [json.loads(params) for params in section.lines]
        names = [name for name in self._run.param_types if any(name in point for point in points)]
        left = {name: [Text(plain(point.get(name, ""))) for point in points] for name in names}
        right = {name: [_cell(line, name) for line in section.lines.values()] for name in section.providers}
        # Providers that do not fit go into a further table, so that no number is cut.
        room = console.width - sum(_width(name, cells) for name, cells in left.items())
        pages: list[dict[str, list[Text]]] = [{}]
        for name, cells in right.items():
            if pages[-1] and sum(_width(*column) for column in [*pages[-1].items(), (name, cells)]) > room:
                pages.append({})
            pages[-1][name] = cells
        for page in pages:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for name in [*left, *page]:
                table.add_column(Text(plain(name)), justify="right", overflow="fold")
            for line in zip(*left.values(), *page.values(), strict=True):
                table.add_row(*line)
            console.print(table, "")

    def _spell(self, params: str) -> str:
        point = json.loads(params)
        return " ".join(f"{name}={point[name]}" for name in self._run.param_types if name in point)


def spell_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts.get(status))


def plain(value: object) -> str:
    """Users' text with nothing in it that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value))


def _width(name: str, cells: list[Text]) -> int:
    return 2 + max(cell_len(name), *(cell.cell_len for cell in cells))


def _cell(line: dict[str, Row], provider: str) -> Text:
    row = line.get(provider)
    if row is None:
        return Text("")
    if row["status"] != "ok":
        return Text(row["status"], "red" if row["status"] in RETRIED else "dim")
    median = row["median_us"]
    text = f"{median:,.{2 if median < 10 else 1 if median < 1000 else 0}f}"
    if row.get("speedup") and provider != row["baseline"]:
        text += f" {row['speedup']:.2f}×"
    checked = [other["median_us"] for other in line.values() if other["status"] == "ok" and other["checked"]]
    return Text(text, "bold green" if row["checked"] and len(checked) > 1 and median == min(checked) else "")
