"""Who is wrong where. It decides who may win, so it covers the rows that a filter or a short table leaves out."""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow.compute as pc

from farm.analysis.tuning import is_candidate
from farm.records import UNTUNED
from farm.results.columns import Row, config_of
from farm.results.reading import ResultFile, rows_of

_COLUMNS = ("run_id", "benchmark", "provider", "variant", "config", "mode", "gpu_model", "params", "status")


class Entrant(NamedTuple):
    """A provider, or one config of a tuned one."""

    provider: str
    variant: str | None
    config: str

    @classmethod
    def of(cls, row: Row) -> "Entrant":
        return cls(row["provider"], row.get("variant"), config_of(row))


class Spot(NamedTuple):
    mode: str
    gpu_model: str | None
    params: str

    @classmethod
    def of(cls, row: Row) -> "Spot":
        return cls(row["mode"], row["gpu_model"], row["params"])


class WrongAnswers:
    """Takes rows one at a time, and keeps a little of the wrong ones."""

    def __init__(self, files: Iterable[ResultFile] = ()) -> None:
        self._spots: dict[tuple[str | None, str | None, str], dict[Entrant, set[Spot]]] = {}
        for file in files:
            table = file.table if file.unfiltered is None else file.unfiltered
            for row in rows_of(table.select(_COLUMNS).filter(pc.equal(table["status"], "wrong")), _COLUMNS):
                self.add(row, str(file.path))

    def add(self, row: Row, file: str | None = None) -> None:
        if row["status"] == "wrong":
            entrants = self._spots.setdefault((file, row["run_id"], row["benchmark"]), {})
            entrants.setdefault(Entrant.of(row), set()).add(Spot.of(row))

    def in_table(
        self, file: str | None, run: str | None, benchmark: str, mode: str, gpu_model: str | None
    ) -> dict[Entrant, set[Spot]]:
        """What counts there: a config answers for every mode and GPU model, and a provider for the table's own."""
        found = {
            entrant: {one for one in spots if entrant.config != UNTUNED or one[:2] == (mode, gpu_model)}
            for entrant, spots in self._spots.get((file, run, benchmark), {}).items()
        }
        return {entrant: spots for entrant, spots in found.items() if spots}

    def bars(self, row: Row, file: str | None = None) -> bool:
        """A winning config is used on other shapes too, so one that is wrong on any wins on none."""
        entrants = self._spots.get((file, row["run_id"], row["benchmark"]), ())
        return bool(entrants) and is_candidate(row) and Entrant.of(row) in entrants
