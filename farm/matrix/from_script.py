"""The matrix that a `perf_report` script stands for: a table for each of its plots."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from farm.adapters.interface import Description
from farm.errors import BadInput
from farm.host import gpus
from farm.matrix.axes import Axis
from farm.matrix.schema import Bench, Matrix
from farm.matrix.text import Place
from farm.records import Measure
from farm.sources.describe import CannotImportHere, Describer, Settings
from farm.sources.resolve import Code, as_script

Plots = dict[str, Description]  # by attribute


def describe_script(
    describer: Describer, code: Code, settings: Settings, notify: Callable[[str], None]
) -> tuple[Code, Plots]:
    """It runs as `python SCRIPT` would run it, or if that fails, without what is under its main guard."""
    try:
        runs_as, found = "main", describer.describe(as_script(code, "main"), settings)
    except (BadInput, CannotImportHere) as problem:
        runs_as, found = "module", _without_main(describer, code, settings, problem)
        notify(f"{code.entry} runs without what is under its main guard, which failed: {problem}")
    if not found:
        raise BadInput(
            f"{code.entry} has no triton.testing.perf_report. If it has a @farm.benchmark, name that in a TOML matrix."
        )
    return as_script(code, runs_as), found


def device_settings(selection: str | None) -> Settings:
    """Scripts often test their kernels as they load, so they get the least used of the selected cards."""
    cards = gpus.visible_gpus() if selection is None else gpus.select_gpus(selection)
    card = min(cards, key=gpus.count_processes, default=None)
    return (("CUDA_VISIBLE_DEVICES", card.uuid) if card else ("TRITON_INTERPRET", "1"),)


def _without_main(describer: Describer, code: Code, settings: Settings, problem: Exception) -> Plots:
    with suppress(BadInput, CannotImportHere):
        found = describer.describe(as_script(code, "module"), settings)
        if found and not any(one.plot and one.plot.lacks_arguments for one in found.values()):
            return found
    if isinstance(problem, BadInput):
        raise problem from None
    raise BadInput(
        f"{code.entry} cannot be imported on this host: {problem}\nIts cases are known only once it is "
        "imported, so submit it from a host that can."
    ) from None


def matrix_of(path: Path, descriptions: Plots) -> Matrix:
    place = Place(path, path.read_text(errors="replace"))
    benches = []
    for attribute, description in descriptions.items():
        plot = description.plot
        assert plot
        axes = [Axis(tuple(plot.x_names), [tuple(point) for point in plot.points], place)]
        axes += [Axis((name,), [(value,)], place) for name, value in plot.constants.items()]
        reference = f"{path.name}:{attribute}"
        benches.append(Bench(place, reference, None, ["fwd"], None, [], None, [], [], axes, Measure(), []))
    return Matrix(place, path.stem, benches)
