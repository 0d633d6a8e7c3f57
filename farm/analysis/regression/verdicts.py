"""The verdicts that follow from two rows' statuses and origins, whatever their times."""

import re
from collections.abc import Sequence

from farm.adapters.timed_calls.messages import BESIDE_PLOTS, WHOLE
from farm.analysis.sections import Setting
from farm.analysis.tuning import is_timed
from farm.records import FAILED, SCRIPT
from farm.results.columns import Row
from farm.text.words import cause, some_of

FAILING = ("slower", "broken", "unchecked", "missing")
DOUBTFUL = ("inconclusive", "incomparable")
VERDICTS = (*FAILING, *DOUBTFUL, "faster", "fixed", "added", "removed", "same", "untimed")  # the worst first

Verdict = tuple[str, Sequence[str]]  # with its notes

_UNFINISHED = ("pending", "cancelled")
# A base that lacks a module, a worker or the new matrix's parameters says nothing of its code.
_NEVER_RAN = re.compile(
    r"ImportError|ModuleNotFoundError|FileNotFoundError|the variant |unknown |TypeError: .* argument"
    r"|the worker could not|its worker died|the reference failed"
)


def without_times(old: Row | None, new: Row | None, clashes: Sequence[str], may_be_removed: bool) -> Verdict:
    if new is None and old and _is_a_whole_script(old):  # it has a row only where it did not run to its end
        if _failed_by_itself(old):
            return "fixed", ()
        return "inconclusive", [f"the base could not run: {cause(old['detail']) or old['status']}"]
    if new is None:
        return "removed" if may_be_removed else "missing", ()
    why = [cause(new["detail"])] if new["detail"] and new["status"] != "ok" else []
    if old is None:
        if new["status"] in (*FAILED, "oom"):
            return "broken", ["it is new, and fails", *why]
        return ("inconclusive", ["it has not run"]) if new["status"] in _UNFINISHED else ("added", why)
    if clashes and not (new["status"] in FAILED and old["status"] not in FAILED):
        settings = Setting.of(old)._asdict(), Setting.of(new)._asdict()
        return "incomparable", [f"{name}: {settings[0][name]} → {settings[1][name]}" for name in clashes]
    if old["status"] == new["status"] and old["status"] in ("ok", "untimed", "oom"):  # a script's row may have no time
        if not is_timed(old) and old["source_hash"] == new["source_hash"]:
            return "untimed", ()
        return "inconclusive", [
            "it is no longer timed" if is_timed(old) else "its code changed, and has no time to compare"
        ]
    if old["status"] in ("ok", "untimed") and new["status"] != "ok":
        return "broken", why
    if new["status"] in FAILED:
        return ("inconclusive", ["it fails on both sides", *why]) if _failed_by_itself(old) else ("broken", why)
    if old["status"] == new["status"] == "skipped":
        return "untimed", ()
    if new["status"] in ("ok", "untimed") and _failed_by_itself(old):
        return "fixed", ()
    side, row = ("the base", old) if new["status"] in ("ok", "untimed") else ("it", new)
    return "inconclusive", [f"{side} could not run: {cause(row['detail']) or row['status']}"]


def objection(old: Row | None, new: Row | None) -> Verdict | None:
    """Why a case that would pass has not been shown to be the code that it names, or to be as right as it was."""
    if new is None or new["status"] not in ("ok", "untimed"):
        return None
    if old and old["checked"] and not new["checked"]:
        return "unchecked", ["it is no longer checked"]
    if live := [name for row in (old, new) if row for name in row["unfrozen"] or ()]:
        return "inconclusive", [f"{some_of(dict.fromkeys(live))} should have been frozen; see the column unfrozen"]
    if new["reference"] and not new["checked"]:
        return "inconclusive", ["it could not be checked"]
    if old and old["reference"] and (new["tolerance"] or 0) > (old["tolerance"] or 0):
        return "inconclusive", [f"tolerance: {old['tolerance'] or 'the usual'} → {new['tolerance']}"]
    return None


def is_run_whole(source: str | None) -> bool:
    """Whether rows with this `source` are a script's timed calls."""
    return (source or "").endswith((f".py:{WHOLE}", f".py:{BESIDE_PLOTS}"))


def _is_a_whole_script(row: Row) -> bool:
    return is_run_whole(row["source"]) and (row["provider"], row["params"]) == (SCRIPT, "{}") and row["status"] != "ok"


def _failed_by_itself(row: Row) -> bool:
    return row["status"] in FAILED and not _NEVER_RAN.match(row["detail"] or "")
