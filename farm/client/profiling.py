"""Plans a run that measures rows of a result file again, with counters."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path

import pyarrow.compute as pc
from msgspec.structs import replace

from farm.adapters.candidates import manifest
from farm.client.repro import Notify, asked_timer_and_cache, find_case
from farm.client.run import Run
from farm.client.server_connection import ServerConnection
from farm.errors import BadInput, Unavailable
from farm.host.gpus import visible_gpus
from farm.ledger import runs
from farm.ledger.roster import live_workers
from farm.matrix.meanwhile import Meanwhile
from farm.matrix.plan import Plan, identity
from farm.profiling import ncu
from farm.records import Case, Measure, Suite, parsed
from farm.results.columns import Row, config_of
from farm.results.reading import ResultFile, find_row, rows_of
from farm.routing import model_name, routes_of, target_of
from farm.sources.bundle import Bundle, contents_of, pack

Frozen = tuple[Suite, dict[str, Bundle]]


def rows_with_rivals(files: Sequence[ResultFile], named: Path, case_ids: Sequence[str], notify: Notify) -> list[Row]:
    """The rivals are the same point's timed rows, but not candidates, of which there may be thousands."""
    chosen: dict[str, Row] = {}
    for start in case_ids:
        row, found = find_row(files, named, start)
        if row["status"] != "ok" or row["median_us"] is None:
            raise BadInput(f"the case {row['case_id']} is {row['status']}, with no time to explain; see `farm repro`")
        if not row["gpu_name"]:
            raise BadInput(f"the case {row['case_id']} ran on a CPU, and only a GPU has these counters")
        if len(files) > 1:
            notify(f"Case {row['case_id']} is the one of run {row['run_id']}, the last in {named} that has it.")
        chosen |= {one["case_id"]: one for one in (row, *_rivals(row, found))}
    return list(chosen.values())


def has_counters(row: Row) -> bool:
    """For every kernel. A copy has neither registers nor counters."""
    kernels = [one for one in row["kernels"] or () if one["registers"] is not None]
    return bool(kernels) and all(one["counters"] for one in kernels)


def require_cards(server: ServerConnection, rows: Sequence[Row]) -> None:
    """Else the run would wait for a worker, and be left in the queue."""
    workers = live_workers(server.ledger) if server.may_have_runs else []
    names = [*(gpu.name for gpu in visible_gpus()), *(worker.gpu_name for worker in workers)]
    routes = {route for name in names for route in routes_of(name)}
    if lacking := sorted({row["gpu_name"] for row in rows if target_of(row["gpu_name"]) not in routes}):
        raise Unavailable(
            f"neither this host nor a worker of the farm has {lacking[0]}. Set FARM_URL to a farm that has one, "
            "or profile on a card of this host with --gpus."
        )


def plan_profile(
    server: ServerConnection,
    file: Path,
    rows: Sequence[Row],
    keeps_profile: bool,
    any_model: bool,
    unconfined: bool,
    benchmark: str | None,
    meanwhile: Meanwhile,
) -> Plan:
    plan, by_suite = Plan(f"{file.stem}-profile", "", []), defaultdict[tuple[object, ...], list[Row]](list)
    for row in rows:
        by_suite[row["run_id"], row["benchmark"], row["gpu_name"], *asked_timer_and_cache(row)].append(row)
    for own in by_suite.values():
        as_it_ran = None if benchmark else _as_it_ran(server, own[0])
        suite, bundles = as_it_ran or _as_it_is_now(file, own[0], benchmark, server.notify)
        if suite.is_contest:
            suite, bundles = _with_only({row["provider"] for row in own}, suite, bundles, unconfined)
        points = defaultdict[str, list[Case]](list)
        for row in own:
            points[row["params"]].append(Case(row["provider"], row["mode"], config_of(row), row["variant"] or ""))
        suite = replace(suite, measure=replace(suite.measure, counters=True), keeps_profile=keeps_profile, search=None)
        if not any_model:
            suite = replace(suite, gpu_model=model_name(own[0]["gpu_name"]))
        plan.add([suite], ((dict(parsed(params)), tuple(cases)) for params, cases in points.items()))
        plan.bundles |= bundles
    meanwhile.without_head_start()
    return plan


def profiled_rows(run: Run, asked: Sequence[Row]) -> list[Row]:
    """Under the ids that the file has, which do not depend on the GPU model that this run asks for."""
    table, case = run.table(wait=False), itemgetter("benchmark", "provider", "mode", "params", "config", "variant")
    ids = {(case(row), card): row["case_id"] for row in asked for card in (None, row["gpu_name"])}
    rows = rows_of(table, table.column_names)
    return [row | {"case_id": ids.get((case(row), row["gpu_name"])) or ids[case(row), None]} for row in rows]


def read_reports(server: ServerConnection, run: Run) -> list[bytes]:
    """Nsight Compute's own, one for each process that profiled."""
    results = (one for stored in runs.read_batches(server.ledger, run.record) for one in stored.results.values())
    bundles = (
        runs.read_bundle(server.ledger, run.id, one)
        for one in dict.fromkeys(filter(None, (one.output for one in results)))
    )
    return [content for bundle in bundles for content in contents_of(bundle).values()]


def _rivals(row: Row, found: ResultFile) -> list[Row]:
    point = itemgetter("run_id", "benchmark", "mode", "gpu_model")
    alike = rows_of(found.table.filter(pc.equal(found.table["params"], row["params"])), found.table.column_names)
    timed = (one for one in alike if one["status"] == "ok" and one["median_us"])
    entry = itemgetter("provider", "config")  # the same in another variant
    return [one for one in timed if (one["finalist"] is None or entry(one) == entry(row)) and point(one) == point(row)]


def _as_it_ran(server: ServerConnection, row: Row) -> Frozen | None:
    """With the very code, variants and environment that were measured, if the server still has the run."""
    if not server.may_have_runs:
        return None
    try:
        run = runs.read_as_planned(server.ledger, row["run_id"] or "")
    except BadInput:
        return None
    wanted = (row["benchmark"], row["gpu_model"], *asked_timer_and_cache(row))
    for suite in run.suites:
        if identity(suite) == wanted and suite.can_be_profiled and suite.location == row["source"]:
            digests = filter(None, (one.source.bundle for one in suite.every_variant))
            return suite, {digest: runs.read_bundle(server.ledger, run.id, digest) for digest in digests}
    return None


def _with_only(names: set[str], suite: Suite, bundles: dict[str, Bundle], unconfined: bool) -> Frozen:
    """A contest without its other candidates, which a worker would otherwise build ahead."""
    files = contents_of(bundles[suite.source.bundle or ""])
    contest = manifest.Manifest.decode(files[manifest.FILE])
    problem = contest.problems[suite.attribute]
    named = {name: one for name, one in problem.candidates.items() if name in names}
    if named and contest.rules.is_confined and not unconfined:
        raise BadInput(f"cannot profile {', '.join(named)}: {ncu.CONFINED}")
    problems = {suite.attribute: dataclasses.replace(problem, candidates=named)}
    rules = dataclasses.replace(contest.rules, is_confined=False)
    bundle = pack(files | {manifest.FILE: manifest.Manifest(problems, rules).encode()})
    return replace(suite, source=replace(suite.source, bundle=bundle.digest)), {bundle.digest: bundle}


def _as_it_is_now(file: Path, row: Row, benchmark: str | None, notify: Notify) -> Frozen:
    if row["variant"] or row["requirements"] or row["build"] or row["own_kernel_share"] is not None:
        raise BadInput(
            f"the server no longer has run {row['run_id']}, with the code and environment of case {row['case_id']}. "
            "Run it again, with counters = true under [measure]."
        )
    found = find_case(file, row["case_id"], benchmark, notify)
    if found.code.source.invocation:
        raise BadInput(f"the case {row['case_id']} is of a script, which only `farm repro --under ncu` can profile")
    measure = Measure(*asked_timer_and_cache(row), seed=row["seed"] or 0)
    suite = Suite(
        row["benchmark"], found.attribute, found.code.source, measure, row["gpu_model"], location=row["source"]
    )
    return suite, {bundle.digest: bundle} if (bundle := found.code.bundle) else {}
