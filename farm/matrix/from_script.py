"""What scripts stand for: a table for each `perf_report` plot, and one case that runs whatever else a script times."""

import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from farm.adapters.interface import Description
from farm.adapters.timed_calls.messages import BESIDE_PLOTS, WHOLE
from farm.errors import BadInput
from farm.host import gpus
from farm.matrix.axes import Axis
from farm.matrix.benchmarks import FrozenBenchmark
from farm.matrix.request import GivenFiles, ScriptOptions
from farm.matrix.schema import Bench
from farm.matrix.text import Place
from farm.records import Measure
from farm.sources.describe import CannotImportHere, Describer, Settings
from farm.sources.resolve import Code, as_script
from farm.sources.script_files import freeze_scripts
from farm.sources.scripts import PLOTS, scripts_in, timers_at, timers_of, times_nothing
from farm.text.words import some_of

Notify = Callable[[str], None]
Plots = dict[str, Description]  # by attribute
Timers = dict[Path, set[str]]  # the names by which each script may time


@dataclass(frozen=True)
class FoundScript:
    name: str
    code: Code
    may_have_plots: bool


@dataclass(frozen=True)
class ReadScript:
    name: str
    code: Code  # as its plots are imported
    plots: Plots
    attribute: str | None  # of the case that runs it, unless it times nothing outside its plots


def find_scripts(
    path: Path, options: ScriptOptions, files: GivenFiles, against: str | None, notify: Notify
) -> list[FoundScript]:
    """Of a file or a folder. None of them is run."""
    timed_by = [_function_named(reference) for reference in options.timed_by]
    scripts = [script.resolve() for script in (scripts_in(path) if path.is_dir() else [path])]
    timers = timers_of(scripts, timed_by)
    if against and path.is_dir():
        timers = _with_earlier_scripts(timers, timers_at(against, path.resolve(), timed_by), notify)
        scripts = list(timers)
    if not path.is_dir() and not any(timers.values()) and not timed_by:
        raise BadInput(f"{times_nothing(path)} If it has a @farm.benchmark, name that in a TOML matrix.")
    if path.is_dir():
        if not any(timers.values()):
            raise BadInput(times_nothing(f"what is in {path}") if scripts else f"{path} holds no scripts")
        if idle := [script.name for script in scripts if not timers[script]]:
            notify(f"Left out, as they time nothing that farm knows (see --timed-by): {some_of(idle)}.")
        scripts = [script for script in scripts if timers[script]]
    directory, sources = (files.folder, [str(files.folder)]) if files.names else (Path.cwd(), [])
    codes = freeze_scripts(scripts, directory, options.arguments, timed_by, sources)
    stems = Counter(script.stem for script in scripts)
    names = [one.stem if stems[one.stem] == 1 else os.path.relpath(one.with_suffix(""), path) for one in scripts]
    return [
        FoundScript(name.replace("/", "."), code, PLOTS in timers[script] and script.is_file())
        for name, code, script in zip(names, codes, scripts, strict=True)
    ]


def _with_earlier_scripts(now: Timers, earlier: Timers, notify: Notify) -> Timers:
    """A script that has stopped timing runs all the same, and one that is gone runs in the base."""
    timers = now | {one: now.get(one) or names for one, names in earlier.items() if one.is_file()}
    folders, gone = {one.parent for one in timers if timers[one]}, [one for one in earlier if not one.is_file()]
    if lost := [one.name for one in gone if one.parent not in folders]:
        notify(f"Not compared, as they are gone, with every script beside them: {some_of(lost)}.")
    return timers | {one: earlier[one] for one in gone if one.parent in folders}


def read_script(
    script: FoundScript, describer: Describer, settings: Settings, is_alone: bool, notify: Notify
) -> ReadScript:
    """Only a script with plots is run here, since knowing their cases lets them spread over the GPUs."""
    whole = ReadScript(script.name, script.code, {}, WHOLE)
    try:
        code, found = _describe(describer, script.code, settings, notify) if script.may_have_plots else (None, {})
    except BadInput as problem:
        if is_alone:
            raise
        notify(f"{script.name} runs whole on one worker, since its plots cannot be read here: {problem}")
        return whole
    plots = {attribute: one for attribute, one in found.items() if one.plot}
    for notice in {one.plot.notice for one in plots.values() if one.plot and one.plot.notice}:
        notify(f"{script.code.entry}: {notice}")
    if not (code and plots):
        return whole
    return ReadScript(script.name, code, plots, BESIDE_PLOTS if BESIDE_PLOTS in found else None)


def with_distinct_names(scripts: list[ReadScript]) -> list[ReadScript]:
    """Plots of several scripts that have one name get their script's before it."""
    names = Counter(name for script in scripts for name in {one.plot.name for one in script.plots.values() if one.plot})

    def renamed(script: ReadScript, one: Description) -> Description:
        assert one.plot
        name = f"{script.name}.{one.plot.name}"
        return replace(one, plot=replace(one.plot, name=name)) if names[one.plot.name] > 1 else one

    return [
        replace(script, plots={key: renamed(script, one) for key, one in script.plots.items()}) for script in scripts
    ]


def device_settings(selection: str | None) -> Settings:
    """Scripts often test their kernels as they load, so they get the least used of the selected cards."""
    cards = gpus.visible_gpus() if selection is None else gpus.select_gpus(selection)
    card = min(cards, key=gpus.count_processes, default=None)
    return (("CUDA_VISIBLE_DEVICES", card.uuid) if card else ("TRITON_INTERPRET", "1"),)


def table_of(benchmark: FrozenBenchmark, description: Description, measure: Measure) -> Bench:
    path, plot = benchmark.code.entry, description.plot
    assert path and plot
    place = Place(path, path.read_text(errors="replace"))
    axes = [Axis(tuple(plot.x_names), [tuple(point) for point in plot.points], place)]
    axes += [Axis((name,), [(value,)], place) for name, value in plot.constants.items()]
    return Bench(place, f"{path.name}:{benchmark.attribute}", None, ["fwd"], None, [], None, [], [], axes, measure, [])


def _function_named(reference: str) -> str:
    module, _, name = reference.strip().rpartition(":")
    module = Path(module).stem if module.endswith(".py") else module
    if not (re.fullmatch(r"[\w.-]+", module) and name.isidentifier()):
        raise BadInput(f"--timed-by {reference}: write MODULE:FUNCTION, as in flashinfer.testing:bench_gpu_time")
    return f"{module}:{name}"


def _describe(describer: Describer, code: Code, settings: Settings, notify: Notify) -> tuple[Code, Plots]:
    """It runs as `python SCRIPT` would run it, or if that fails, without what is under its main guard."""
    try:
        return as_script(code, "main"), describer.describe(as_script(code, "main"), settings)
    except (BadInput, CannotImportHere) as problem:
        found = _without_main(describer, code, settings, problem)
        notify(f"{code.entry} runs without what is under its main guard, which failed: {problem}")
        return as_script(code, "module"), found


def _without_main(describer: Describer, code: Code, settings: Settings, problem: Exception) -> Plots:
    """Not if it was given arguments, which would then count for nothing."""
    with suppress(BadInput, CannotImportHere):
        has_arguments = code.source.invocation and code.source.invocation.arguments
        found = {} if has_arguments else describer.describe(as_script(code, "module"), settings)
        if found and all(one.plot and not one.plot.lacks_arguments for one in found.values()):
            return found
    if isinstance(problem, BadInput):
        raise problem from None
    raise BadInput(
        f"{code.entry} cannot be imported on this host: {problem}\nIts plots are known only once it is "
        "imported, so submit it from a host that can."
    ) from None
