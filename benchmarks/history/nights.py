"""Made-up nights with the noise of real repeated runs, as result files."""

import datetime
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import farm
from farm.results.reading import ResultFile

FIRST_NIGHT = datetime.datetime(2026, 1, 1, 2, tzinfo=datetime.UTC)
_NEIGHBOURS = 20


class Noise:
    """From two or more runs of the same code. Times are logarithms, with a line for each night."""

    def __init__(self, files: Sequence[str]) -> None:
        tables = [farm.read(file).sort_by("case_id") for file in files]
        assert len(tables) >= 2 and all(table["case_id"] == tables[0]["case_id"] for table in tables)
        logs = np.log([table["median_us"].to_numpy() for table in tables])
        is_timed = np.isfinite(logs).all(axis=0)
        self.rows, logs = tables[0].filter(pa.array(is_timed)), logs[:, is_timed]
        self.levels = logs.mean(axis=0)
        self._residuals = (logs - self.levels) * np.sqrt(len(logs) / (len(logs) - 1))  # the mean hides a share

    def own(self, cases: np.ndarray, nights: int, rng: np.random.Generator) -> np.ndarray:
        """Each night, a case is off by as much as it was in one of the real runs."""
        return (
            self.levels[cases] + self._residuals[rng.integers(len(self._residuals), size=(nights, len(cases))), cases]
        )

    def pooled(self, cases: np.ndarray, nights: int, rng: np.random.Generator) -> np.ndarray:
        """By as much as any case of about its length was, either way, so that every case has rare large errors."""
        by_time = np.argsort(self.levels)
        near = np.argsort(by_time)[cases] + rng.integers(-_NEIGHBOURS, _NEIGHBOURS + 1, (nights, len(cases)))
        errors = self._residuals[rng.integers(len(self._residuals), size=near.shape), by_time.take(near, mode="clip")]
        return self.levels[cases] + errors * rng.choice([-1, 1], near.shape)

    def nights(self, cases: np.ndarray, logs: np.ndarray) -> Iterator[ResultFile]:
        """The real rows with these times. A case's id is its place in `cases`, and a run's is its night."""
        rows = self.rows.take(cases)
        rows = _with(rows, case_id=[f"{number:016}" for number in range(len(rows))])
        samples = rows["samples_us"].combine_chunks()
        for night, us in enumerate(np.exp(logs)):
            factors = (us / rows["median_us"].to_numpy())[pc.list_parent_indices(samples).to_numpy()]
            same = {
                "run_id": str(night),
                "git_commit": hashlib.sha1(b"%d" % night).hexdigest(),
                "source_hash": hashlib.md5(b"%d" % night).hexdigest(),
                "started_at": FIRST_NIGHT + datetime.timedelta(night),
            }
            table = _with(
                rows,
                median_us=us,
                samples_us=pa.ListArray.from_arrays(samples.offsets, (samples.values.to_numpy() * factors).round(3)),
                **{name: pa.repeat(value, len(rows)) for name, value in same.items()},
            )
            yield ResultFile(Path(f"{night:03}.parquet"), table)


def _with(table: pa.Table, **columns: object) -> pa.Table:
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, [values])
    return table
