"""What `farm compare` says of two real runs of the same code, and of slowdowns planted in the second one's samples.

python benchmarks/gate.py FIRST.parquet SECOND.parquet
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq

from ratios import Row

first, second = sys.argv[1:]
table = pq.read_table(second)
rows = table.to_pylist()


def verdicts(factor_of: Callable[[Row], float]) -> tuple[int, dict[str, str]]:
    def slowed(row: Row) -> Row:
        factor = factor_of(row)
        return row | {"median_us": row["median_us"] * factor, "samples_us": [us * factor for us in row["samples_us"]]}

    with tempfile.NamedTemporaryFile(suffix=".parquet") as planted:
        pq.write_table(pa.Table.from_pylist([slowed(row) for row in rows], table.schema), planted.name)
        command = [sys.executable, "-m", "farm", "compare", first, planted.name, "--format", "json"]
        done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, {change["case_id"]: change["verdict"] for change in json.loads(done.stdout)}


def report(title: str, chosen: list[Row], factor: float) -> None:
    ids = {row["case_id"] for row in chosen}
    exit_code, found = verdicts(lambda row: factor if row["case_id"] in ids else 1)
    others = Counter(verdict for case, verdict in found.items() if case not in ids)
    print(f"{title}: exit {exit_code}, {dict(Counter(found[case] for case in ids))}; the others {dict(others)}")


by_time = sorted(rows, key=lambda row: row["median_us"])
report("unchanged", rows, 1)
report("10% in the middling case", [by_time[len(rows) // 2]], 1.1)
report("10% in each case of 10 µs or more", [row for row in rows if row["median_us"] >= 10], 1.1)
report("10% in each case under 10 µs", [row for row in rows if row["median_us"] < 10], 1.1)
report("every case 3.5 times as long, as from 10 to 35 µs", rows, 3.5)
