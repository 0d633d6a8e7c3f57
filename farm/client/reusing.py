"""Finds, in earlier result files, the rows that a run may copy. Whether they still hold is for the workers to say."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from farm.ledger.reuse import Copy, Offer, dependencies_field, is_reusable, offers_field, settings_hash
from farm.matrix.plan import Plan
from farm.measuring.warning_texts import HALF_CLOCK, OTHER_PROCESS
from farm.records import case_id
from farm.results.columns import Row
from farm.results.copies import copy_of
from farm.results.dependencies import unpacked
from farm.results.reading import each_file
from farm.results.rows import SPLIT_WARNING

_SETTLED = ("ok", "untimed", "skipped")  # a failure may be chance
_DISTURBED = {HALF_CLOCK, OTHER_PROCESS, SPLIT_WARNING}
_ROWS_AT_ONCE = 2048

_Bundles = dict[str, str | None]  # by case_id: the digest of its frozen sources
_Points = dict[tuple[str, frozenset[str]], tuple[str, _Bundles]]  # by settings and rivals, with its field in the ledger
_Latest = dict[tuple[str, str | None], tuple[int, str, Path]]  # by case_id and GPU model: when, the run, and its file


def add_offers(plan: Plan, place: str | os.PathLike[str], notify: Callable[[str], None]) -> None:
    """Only a case's latest row on each GPU model counts, so that an older one never hides a failure."""
    points, place = _points_of(plan), Path(place).expanduser()
    is_empty = place.is_dir() and not any(place.rglob("*.parquet"))  # as on a job's first run
    latest = {} if is_empty else _latest_rows(place, [one for _, ids in points for one in ids])
    offers: dict[str, list[Offer]] = defaultdict(list)
    for file in each_file(sorted({path for *_, path in latest.values()})):
        dependencies = unpacked(file.metadata("dependencies"))
        for settings, run, offer in _rivals_in(file.table):
            field, bundles = points.get((settings, frozenset(offer)), ("", {}))
            sources = {latest.get((one, copy.environment.gpu_name), (0,))[1:] for one, copy in offer.items()}
            fingerprints = {copy.environment.fingerprint or "" for copy in offer.values()}
            if field and sources == {(run, file.path)} and fingerprints <= dependencies.keys():
                offers[field].append({one: _with_sources(copy, bundles[one]) for one, copy in offer.items()})
                for fingerprint in (one for one in fingerprints if dependencies_field(one) not in plan.offers):
                    plan.offers[dependencies_field(fingerprint)] = msgspec.json.encode(dependencies[fingerprint])
    plan.offers |= {field: msgspec.json.encode(found) for field, found in offers.items()}
    if not offers:
        notify(f"{place} has no rows that this run could reuse, so every case is measured.")


def _points_of(plan: Plan) -> _Points:
    by_point: dict[tuple[int, str], _Bundles] = defaultdict(dict)
    for group in plan.groups():
        if is_reusable(suite := plan.suites[group.suite]):
            bundles = {
                case_id(suite, group.params, one): suite.variant(one.variant).source.bundle for one in group.cases
            }
            by_point[group.suite, group.params] |= bundles
    settings = list(map(settings_hash, plan.suites))
    return {
        (settings[suite], frozenset(bundles)): (offers_field(suite, params), bundles)
        for (suite, params), bundles in by_point.items()
    }


def _latest_rows(place: Path, case_ids: list[str]) -> _Latest:
    latest: _Latest = {}
    wanted = pa.array(case_ids, pa.string())
    for file in each_file([place], ["run_id", "case_id", "gpu_name", "started_at"]):
        table = file.table.filter(pc.is_in(file.table["case_id"], wanted))
        columns = [table["case_id"], table["gpu_name"], table["started_at"].cast(pa.int64()), table["run_id"]]
        for case, gpu, started_at, run in zip(*(column.to_pylist() for column in columns), strict=True):
            if started_at and run:
                found = started_at, run, file.path
                latest[case, gpu] = max(latest.get((case, gpu), found), found)
    return latest


def _rivals_in(table: pa.Table) -> Iterator[tuple[str, str, Offer]]:
    """The settings, the run and the rows of each point. A row that cannot be copied is left out."""
    points: dict[tuple[str, ...], Offer] = defaultdict(dict)
    for row in (row for batch in table.to_batches(_ROWS_AT_ONCE) for row in batch.to_pylist() if _is_settled(row)):
        point = row["fingerprint"].partition("-")[0], row["run_id"], row["benchmark"], row["params"], row["gpu_model"]
        with suppress(msgspec.ValidationError):
            points[point][row["case_id"]] = copy_of(row)
    for (settings, run, *_), offer in points.items():
        yield settings, run, offer


def _is_settled(row: Row) -> bool:
    return bool(row["fingerprint"]) and row["status"] in _SETTLED and _DISTURBED.isdisjoint(row["warnings"] or ())


def _with_sources(copy: Copy, bundle: str | None) -> Copy:
    return Copy(copy.result, replace(copy.environment, source_hash=bundle or copy.environment.source_hash))
