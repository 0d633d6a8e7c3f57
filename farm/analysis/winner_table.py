"""The winners as the table that `farm.tuned` reads."""

import json
from collections.abc import Sequence

from farm.analysis.best import Contest
from farm.errors import BadInput
from farm.records import CodeHashes, parsed
from farm.results.reading import ResultFile
from farm.text.words import some_of
from farm.tuning.kernels import AUTOTUNED
from farm.tuning.table import CPU, Card, Table, Winner


def table_of(contests: Sequence[Contest], files: Sequence[ResultFile]) -> Table:
    """Where several runs tuned a shape on one GPU model, the latest counts."""
    won = sorted((one for one in contests if one.has_winner), key=lambda one: one.row["run_id"] or "")
    if not won:
        raise BadInput("no shape has a winner, so there is nothing to put in a table")
    for name in ("benchmark", "provider", "mode", "variant"):
        if len(values := sorted({one.row[name] or "" for one in won})) > 1:
            raise BadInput(f"a table is for one {name}, and these rows have {some_of(values)}; choose with --{name}")
    first = won[0].row
    stored = {str(file.path): json.loads(file.metadata("code_hashes") or "{}") for file in files}
    hashes: dict[str, CodeHashes] = {}
    winners: dict[str, dict[str, Winner]] = {}
    for contest in won:
        row, card = contest.row, contest.row["gpu_name"] or CPU
        own = stored[contest.file].get(first["benchmark"], {}).get(first["provider"], {})
        known = hashes.setdefault(card, {})
        if changed := [name for name in own if sorted(own[name]) != sorted(known.get(name, own[name]))]:
            raise BadInput(f"{changed[0]} differs between the runs on {card}, so their winners cannot share a table")
        known |= own
        config = {name: value for name, value in parsed(row["config"]).items() if name != AUTOTUNED}
        winners.setdefault(card, {})[row["params"]] = Winner(parsed(row["params"]), config, row["median_us"])
    cards = {name: Card(hashes[name], list(own.values())) for name, own in winners.items()}
    return Table(first["benchmark"], first["provider"], first["mode"], cards)
