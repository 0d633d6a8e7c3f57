"""Joins the plan with its results: one row for each case, in plan order."""

import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict

from farm.host.secrets import output_without_secrets, setup_without_secrets
from farm.ledger import runs
from farm.ledger.connection import Ledger
from farm.ledger.reuse import settings_hash
from farm.ledger.runs import PointResults
from farm.records import Case, Group, Kernel, Result, RunRecord, Setup, Suite, canonical_json, case_id
from farm.results.columns import Row, is_bound_by_launches, param_columns
from farm.statistics import quantile

SPLIT_WARNING = "its group was finished on another card, so rivals there cannot be compared with it"
UNFROZEN_WARNING = (
    "it read or looked for files of its repository that were not frozen (see the column unfrozen), so it names no "
    "commit; reach them by a relative path, and list them in the matrix's `sources`"
)
HOST_WARNING = (
    "it is the fastest on the GPU, but not once the host's time to make the call (host_us) counts; launch fewer "
    "kernels, or use it in a CUDA graph. The column loses_with_host marks every such shape"
)
LAUNCHES_WARNING = (
    "its time is the GPU's alone, and Triton's own do_bench gives much more, since there the GPU waits for the host's "
    "launches; see the column with_launches_us"
)
# torch's, cuBLAS's, cuDNN's and torch.compile's kernels, and the driver's copies.
_OF_LIBRARIES = re.compile(
    r"\bat::|\bat_cuda_detail::|^Mem(cpy|set)|cudnn|cublas|nvjet|xmma|cutlass\w*::Kernel\d?<cutlass_|^cutlass\w*_sm\d+_"
    r"|^(ampere|volta|turing)_|\b(gemv|gemm|splitK)\w*(_kernel|Kernel)\w*<|pytorch_flash|fmha_cutlass|^triton_(poi|red|per|tem)_"
    r"|\(anonymous namespace\)::softmax_warp"
)
_CANCELLED, _PENDING = Result("cancelled", attempts=0), Result("pending", attempts=0)


def read_rows(ledger: Ledger, run: RunRecord) -> Iterator[Row]:
    maker, is_cancelled = RowMaker(ledger), runs.read_progress(ledger, run).cancelled
    return (row for point in runs.read_points(ledger, run) for row in maker.rows(run, point, is_cancelled))


class RowMaker:
    """For the points of one run."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._warned = ledger, set[tuple[str, ...]]()
        self._environments: dict[str | None, Row] = {None: {}}
        self._columns: dict[str, str] = {}

    def rows(self, run: RunRecord, point: PointResults, is_cancelled: bool) -> list[Row]:
        unfinished = _CANCELLED if is_cancelled else _PENDING
        results = [(case, result or unfinished) for case, result in point.results]
        for key in {result.environment for _, result in results} - self._environments.keys():
            self._environments[key] = asdict(runs.read_environment(self._ledger, run, key or ""))
        if len(self._columns) != len(run.param_types):
            self._columns = param_columns(run)
        rows = point_rows(run, point.group, results, self._columns, self._environments)
        add_host_warnings(rows, self._warned)
        return rows


def add_host_warnings(rows: Iterable[Row], warned: set[tuple[str, ...]]) -> None:
    """Once for each provider and mode, since the cause is the same at all of its small shapes."""
    for row in rows:
        rival = row["benchmark"], row["provider"], row["mode"], row["variant"]
        if row.get("loses_with_host") and rival not in warned:
            warned.add(rival)
            row["warnings"].append(HOST_WARNING)


def point_rows(
    run: RunRecord,
    group: Group,
    results: list[tuple[Case, Result]],
    columns: dict[str, str],
    environments: Mapping[str | None, Row],
) -> list[Row]:
    suite = run.suite_of(group)
    baseline = suite.baseline or next((case.provider for case, result in results if result.is_reference), None)
    shared = {
        "run_id": run.id,
        "benchmark": suite.benchmark,
        "gpu_model": suite.gpu_model,
        "params": group.params,
        "weight": group.weight,
        "baseline": baseline,
        "seed": suite.measure.seed,
        "source": suite.location,
    }
    for name, value in json.loads(group.params).items():
        shared[columns[name]] = canonical_json(value) if run.param_types[name] == "json" else value
    rows = [_row(suite, group, case, result, shared, environments[result.environment]) for case, result in results]
    rivals = (row for row, (case, _) in zip(rows, results, strict=True) if not suite.is_candidate(case))
    _compare([row for row in rivals if row.get("samples_us")], baseline)
    if group.part:
        last_final = max((result.final_at for _, result in results if result.final_at), default=None)
        for row, (case, result) in zip(rows, results, strict=True):
            if suite.is_candidate(case):
                row["finalist"] = result.final_at is not None and result.final_at == last_final
    return rows


def _row(suite: Suite, group: Group, case: Case, result: Result, shared: Row, environment: Row) -> Row:
    variant = suite.variant(case.variant)
    row = {
        **environment,
        **shared,
        "case_id": case_id(suite, group.params, case),
        "provider": case.provider,
        "mode": case.mode,
        "config": case.config,
        "variant": case.variant or None,
        "git_commit": None if result.unfrozen else variant.source.git_commit,
        "unfrozen": list(result.unfrozen) or None,
        "status": result.status,
        "detail": result.detail and output_without_secrets(result.detail, variant),
        "stage": result.stage,
        "reference": result.reference,
        "checked": result.checked,
        "rel_error": result.rel_error,
        "tolerance": result.tolerance,
        "compile_s": result.compile_s,
        "warnings": [output_without_secrets(one, variant) for one in result.warnings]
        + [UNFROZEN_WARNING] * bool(result.unfrozen),
        "reused_from": result.reused_from,
        "fingerprint": (found := environment.get("fingerprint")) and f"{settings_hash(suite)}-{found}",
        "attempts": result.attempts,
        "started_at": result.started_at and round(result.started_at * 1e6),
    }
    if setup := variant.source.setup:
        requirements, row["build"] = _without_secrets(setup)
        row |= {"requirements": list(requirements) or None, "installed": list(row.get("installed") or ()) or None}
        row["detail"] = row["detail"] and setup_without_secrets(row["detail"], setup)
    if result.calls_us:
        row["calls_us"] = list(map(list, result.calls_us))
    if result.values:
        row |= dict(
            zip(("value", "value_low", "value_high"), result.values, strict=True), value_label=result.value_label
        )
    if result.status != "ok" or not result.samples_us:
        return row
    ordered = sorted(result.samples_us)
    median = quantile(ordered, 0.5)
    gbps = result.bytes / median / 1e3 if result.bytes and median else None
    tflops = result.flops / median / 1e6 if result.flops and median else None
    row |= {
        "median_us": median,
        "p20_us": quantile(ordered, 0.2),
        "p80_us": quantile(ordered, 0.8),
        "min_us": ordered[0],
        "samples_us": result.samples_us,
        "host_us": result.host_us,
        "timer": result.timer,
        "cache": result.cache,
        "gbps": gbps,
        "tflops": tflops,
        "bandwidth_share": gbps / result.card_gbps if gbps and result.card_gbps else None,
        "flops_share": tflops / result.card_tflops if tflops and result.card_tflops else None,
        "speedup": result.baseline_us / median if result.baseline_us and median else None,
        "default_us": result.default_us,
        "card_gbps": result.card_gbps,
        "card_tflops": result.card_tflops,
        "peak_memory_bytes": result.peak_memory_bytes,
        "kernels": list(map(_kernel_record, result.kernels)),
        "own_kernel_share": _own_share(result.kernels) if suite.is_contest else None,
        "sm_clock_mhz": result.sm_clock_mhz,
        "throttled": result.throttled,
        "waits_for_gpu": result.waits_for_gpu,
        "loses_with_host": result.loses_with_host,
        "with_launches_us": result.with_launches_us,
    }
    if is_bound_by_launches(row):
        row["warnings"].append(LAUNCHES_WARNING)
    return row


@functools.lru_cache(64)
def _without_secrets(setup: Setup) -> tuple[list[str], str | None]:
    requirements = [setup_without_secrets(one, setup) for one in setup.requirements]
    return requirements, setup.build and setup_without_secrets(setup.build, setup)


def _kernel_record(kernel: Kernel) -> dict[str, Any]:
    if kernel.counters is None:
        return asdict(kernel)
    return asdict(kernel) | {
        "counters": asdict(kernel.counters) | {"stalls": list(map(asdict, kernel.counters.stalls))}
    }


def _own_share(kernels: Sequence[Kernel]) -> float | None:
    total = sum(one.time_us for one in kernels)
    return sum(one.time_us for one in kernels if not _OF_LIBRARIES.search(one.name)) / total if total else None


def _compare(timed: list[Row], baseline: str | None) -> None:
    baselines = {(row["mode"], row["variant"]): row for row in timed if row["provider"] == baseline}
    is_split = len({_card(row) for row in timed}) > 1
    for row in timed:
        base = baselines.get((row["mode"], row["variant"]))
        if base and _card(base) == _card(row) and row["median_us"]:
            row["speedup"] = base["median_us"] / row["median_us"]
        if is_split:
            row["warnings"].append(SPLIT_WARNING)


def _card(row: Row) -> str:
    return row["gpu_uuid"] or row["host"]
