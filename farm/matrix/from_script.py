"""The matrix that a `perf_report` script stands for: a table for each of its plots."""

from pathlib import Path

from farm.errors import BadInput
from farm.matrix.axes import Axis
from farm.matrix.schema import Bench, Matrix
from farm.matrix.text import Place
from farm.records import Measure
from farm.sources.describe import CannotImportHere, Description, describe
from farm.sources.resolve import Code, as_script


def describe_script(code: Code) -> tuple[Code, dict[str, Description]]:
    """What is under its main guard runs only if its plots, or their arguments, are found nowhere else."""
    for runs_as in ("module", "main"):
        try:
            found = describe(as_script(code, runs_as))
        except CannotImportHere as reason:
            raise BadInput(
                f"{code.entry} cannot be imported on this host: {reason}\nIts cases are known only once it is "
                "imported, so submit it from a host that can."
            ) from None
        if found and (runs_as == "main" or not any(one.plot and one.plot.lacks_arguments for one in found.values())):
            return as_script(code, runs_as), found
    raise BadInput(
        f"{code.entry} has no triton.testing.perf_report. If it has a @farm.benchmark, name that in a TOML matrix."
    )


def matrix_of(path: Path, descriptions: dict[str, Description]) -> Matrix:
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
