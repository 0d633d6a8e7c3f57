"""Finds a row's benchmark and device again, and runs its case in a child process that has the terminal."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from farm import records
from farm.adapters.candidates import manifest
from farm.adapters.modules import Location
from farm.adapters.perf_report import runs_as_for
from farm.adapters.timed_calls.messages import BESIDE_PLOTS, WHOLE
from farm.errors import BadInput, ExitCode, unknown
from farm.host import gpus
from farm.host.claims import claim
from farm.host.secrets import HIDDEN, environment_for_users_code
from farm.matrix.from_script import device_settings
from farm.results.columns import Row, config_of
from farm.results.reading import find_row, read_files, rows_of
from farm.sources.builtins import builtin_benchmarks
from farm.sources.describe import CannotImportHere, Describer
from farm.sources.resolve import Code, as_script, location_of, resolve, split_reference
from farm.sources.revisions import resolve_at
from farm.sources.script_files import freeze_scripts
from farm.sources.setups.commands import SetupFailed
from farm.sources.setups.once import Attempt
from farm.sources.setups.prepared import Prepared
from farm.sources.setups.preparing import installed_for, prepare
from farm.sources.workspace import Workspace
from farm.text.escaping import plain

Notify = Callable[[str], None]

_MOST_LEFT_OUT = 200  # they must fit a command line


@dataclass(frozen=True)
class FoundCase:
    row: Row
    code: Code
    attribute: str
    failed: list[list[str]]  # of a script: the benchmark, provider and parameters of each call that has no time


def find_case(file: Path, case_id: str, benchmark: str | None, notify: Notify) -> FoundCase:
    row, found = find_row(read_files([file]), file, case_id)
    matrix = found.metadata("matrix")
    if row["source"] == manifest.KIND:
        raise BadInput("this row is from `farm judge`, whose candidates run only in a sandbox; judge it again instead")
    _, where, attribute = split_reference(benchmark or _reference(row, file))
    code, failed = resolve(where, Path.cwd()), []
    if code.entry and (runs_as_for(attribute) or attribute in (WHOLE, BESIDE_PLOTS)):
        given = json.loads(found.metadata("script") or "{}")
        if any(HIDDEN in one for one in given.get("arguments", ())):
            notify(f"The file does not hold the secret among the script's arguments, so the script gets {HIDDEN}.")
        (code,) = freeze_scripts([code.entry], Path.cwd(), given.get("arguments", ()), given.get("timed_by", ()), [])
        rows = rows_of(found.table, ["benchmark", "provider", "params", "status", "source"])
        own = (one for one in rows if one["source"] == row["source"] and one["status"] != "ok")
        failed = [[one["benchmark"], one["provider"], one["params"]] for one in own][:_MOST_LEFT_OUT]
        if runs_as_for(attribute) and not benchmark and code.bundle and code.bundle.digest != row["source_hash"]:
            attribute = _plot_now(row, code, attribute)
    if row["build"]:
        code = resolve_at(code, None, Path.cwd(), [], notify, is_built=True)
    if row["variant"]:
        origin = row["variant"] + (f" (commit {row['git_commit'][:12]})" if row["git_commit"] else "")
        notify(f"The row is of the variant {origin}. This uses your current files, interpreter and variables.")
    # The files of `sources` are in the row's hash, and where they were is not known.
    elif code.bundle and row["source_hash"] not in (None, code.bundle.digest) and matrix and "sources" not in matrix:
        notify(f"{where}, or a file that it uses, has changed since this row was measured.")
    return FoundCase(row, code, attribute, failed)


def _plot_now(row: Row, code: Code, attribute: str) -> str:
    """A plot's attribute is its position in the script, which an edit may have changed."""
    with closing(Describer()) as describer:
        try:
            found = describer.describe(as_script(code, runs_as_for(attribute)), device_settings(None))
        except (BadInput, CannotImportHere):  # running it shows this in full
            return attribute
    plots, params = {key: one.plot for key, one in found.items() if one.plot}, json.loads(row["params"])
    named = [key for key, plot in plots.items() if f".{row['benchmark']}".endswith(f".{plot.name}")]
    if not named:
        raise BadInput(f"{code.entry}: {unknown('plot', row['benchmark'], [plot.name for plot in plots.values()])}")
    return max(named, key=lambda key: (plots[key].constants.items() <= params.items(), key == attribute))


def run_case(
    case: FoundCase,
    selection: str | None,
    debug: bool,
    wrapper: Sequence[str],
    notify: Notify,
    once_started: Callable[[subprocess.Popen[bytes]], None],
    may_set_up: bool = False,
) -> ExitCode:
    row = case.row
    if wrapper and not shutil.which(wrapper[0]):
        raise BadInput(f"--under: there is no program {wrapper[0]!r} on PATH")
    gpu = _choose_gpu(row, selection, notify)
    held = gpu and claim(gpu.uuid)
    if gpu and not held:
        notify(f"GPU {gpu.index} has a worker. Its timings and this one will disturb each other.")
    timer, cache = asked_timer_and_cache(row)
    request = {
        "uuid": gpu and gpu.uuid,
        "benchmark": row["benchmark"],
        "attribute": case.attribute,
        "params": json.loads(row["params"]),
        "seed": row["seed"] or 0,
        "provider": row["provider"],
        "mode": row["mode"],
        "config": config_of(row),
        "timer": None if wrapper or debug else timer,
        "cache": cache,
        "debug": debug,
        "failed": case.failed,
    }
    on_device = {"CUDA_VISIBLE_DEVICES": gpu.uuid} if gpu else {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
    with ExitStack() as in_use:
        try:
            prepared = _prepare(case, may_set_up, notify, in_use)
        except SetupFailed as failure:
            notify(f"error: {failure}")
            return ExitCode.CASE_FAILED
        location = in_use.enter_context(_location(case, prepared))
        python, variables = sys.executable, environment_for_users_code() | on_device
        if prepared:
            python, variables = prepared.python, prepared.variables(variables)
        command = [*wrapper, python, "-P", "-m", "farm.adapters.repro_process"]
        with subprocess.Popen(
            [*command, json.dumps(request | {"location": vars(location) | {"left_out": ()}})], env=variables
        ) as child:
            once_started(child)
    if child.returncode == -signal.SIGINT:
        return ExitCode.INTERRUPTED
    if child.returncode < 0:
        notify(f"crashed: the process was ended by signal {-child.returncode}, {signal.strsignal(-child.returncode)}")
    return ExitCode.CASE_FAILED if child.returncode else ExitCode.FINE


def _prepare(case: FoundCase, may_set_up: bool, notify: Notify, in_use: ExitStack) -> Prepared | None:
    """The very packages that the row had, whatever its requirements would give today."""
    row = case.row
    setup, installed = records.Setup(tuple(row["requirements"] or ()), row["build"]), tuple(row["installed"] or ())
    if not (setup.requirements or setup.build):
        return None
    if setup.requirements and installed and installed_for(setup) != installed:
        setup = records.Setup(installed, setup.build)
    if HIDDEN in " ".join([*setup.requirements, setup.build or ""]):
        notify("The file does not hold the secrets in this row's requirements or build. A login may be in ~/.netrc.")
        setup = records.Setup(tuple(one.replace(f"{HIDDEN}@", "") for one in setup.requirements), setup.build)

    def before_making(message: str) -> None:
        if not may_set_up:  # the file may be anyone's
            steps = [*(f"install {one}" for one in setup.requirements), *[f"run {setup.build}"] * bool(setup.build)]
            listed = "".join(f"\n  {plain(step)}" for step in steps)
            raise BadInput(f"this host lacks the row's environment or build. Add --setup to let the file:{listed}")
        notify(message)

    return prepare(setup, case.code.bundle, Attempt(before_making), in_use)


@contextmanager
def _location(case: FoundCase, prepared: Prepared | None) -> Iterator[Location]:
    """A script that is stopped half way must not spoil the files that it writes, so it runs in a copy."""
    code = case.code
    if code.bundle and case.attribute in (WHOLE, BESIDE_PLOTS):
        with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
            workspace = Workspace(Path(scratch, "script"), code.source, ())
            workspace.make(code.bundle)
            yield workspace.location
    elif prepared and prepared.folder:
        yield prepared.applied_to(location_of(code.source, prepared.folder))
    else:
        location = location_of(code.source, str(code.origin) if code.origin else None)
        location = replace(location, packages=(), runs_as=runs_as_for(case.attribute))
        yield prepared.applied_to(location) if prepared else location


def _reference(row: Row, file: Path) -> str:
    if not row["source"]:
        if row["benchmark"] in builtin_benchmarks():
            return row["benchmark"]
        raise BadInput(f"{file} does not say where the benchmark is; add --benchmark FILE.py:{row['benchmark']}")
    where, _, attribute = row["source"].rpartition(":")
    if not where.endswith(".py"):
        return row["source"]
    # A file from another host, as from CI, names a path in another checkout.
    parts = Path(where).parts
    candidates = (Path(base, *parts[first:]) for first in range(len(parts)) for base in (Path.cwd(), file.parent))
    if found := next((path for path in candidates if os.path.isfile(path)), None):  # noqa: PTH113, Path's may raise
        return f"{found}:{attribute}"
    raise BadInput(f"the benchmark was in {where}, which is not here; add --benchmark FILE.py:{attribute}")


def _choose_gpu(row: Row, selection: str | None, notify: Notify) -> gpus.Gpu | None:
    if selection is not None:
        if len(chosen := gpus.select_gpus(selection)) > 1:
            raise BadInput("--gpus: a case runs on one GPU")
        return chosen[0]
    if row["gpu_model"] == "cpu" or (row["host"] and not row["gpu_name"]):
        return None
    gpu = max(
        gpus.visible_gpus(),
        key=lambda one: (one.name == row["gpu_name"], _is_free(one), one.uuid == row["gpu_uuid"]),
        default=None,
    )
    if row["gpu_name"] and (gpu is None or gpu.name != row["gpu_name"]):
        here = gpu.name if gpu else "the CPU, where the same seed gives other inputs"
        notify(f"This row is from an {row['gpu_name']}. It runs now on {here}.")
    return gpu


def _is_free(gpu: gpus.Gpu) -> bool:
    if held := claim(gpu.uuid):
        held.close()
    return held is not None


def asked_timer_and_cache(row: Row) -> tuple[str, str]:
    """A row that failed has neither, but its id depends on them."""
    case = records.Case(row["provider"], row["mode"], config_of(row), row["variant"] or "")
    for timer, cache in itertools.product(records.TIMERS, records.CACHES):
        suite = records.Suite(row["benchmark"], "", records.Source(""), records.Measure(timer, cache), row["gpu_model"])
        if records.case_id(suite, row["params"], case) == row["case_id"]:
            return timer, cache
    return records.TIMERS[0], records.CACHES[0]
