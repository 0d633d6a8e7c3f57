"""Finds each plot of a script in its variants. A plot's attribute is its position, which an edit may change."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec import structs

from farm.adapters.interface import Description
from farm.adapters.timed_calls.messages import BESIDE_PLOTS
from farm.errors import BadInput
from farm.matrix.benchmarks import Described, FrozenBenchmark
from farm.matrix.from_script import Plots, ReadScript
from farm.records import Variant
from farm.sources.describe import CannotImportHere
from farm.sources.resolve import Code

_FACTS = 4


def plots_in_variants(
    script: ReadScript, variants: dict[Variant, Code], described: Described, with_removed: bool
) -> Iterator[tuple[FrozenBenchmark, Description]]:
    """With `with_removed`, a plot that only a variant has runs there, so that the comparison can miss it."""
    found = {
        variant: {key: one for key, one in every.items() if one.plot}
        for variant, every in _described(script, variants, described).items()
    }
    paired = {variant: _paired(script.plots, plots) for variant, plots in found.items()}

    def benchmark(attribute: str, one: Description, own: dict[Variant, str]) -> tuple[FrozenBenchmark, Description]:
        assert one.plot
        placed = {
            _with_plot(variant, own.get(variant, attribute), attribute): code for variant, code in variants.items()
        }
        return FrozenBenchmark(one.plot.name, attribute, script.code, placed), one

    for attribute, one in script.plots.items():
        yield benchmark(attribute, one, {variant: pairs.get(attribute, "") for variant, pairs in paired.items()})
    for variant, plots in found.items() if with_removed else ():
        for attribute in (key for key in plots if key not in paired[variant].values()):
            yield benchmark(attribute, plots[attribute], dict.fromkeys(variants, "") | {variant: attribute})


def variants_with_calls(script: ReadScript, variants: dict[Variant, Code], described: Described) -> dict[Variant, Code]:
    """Those in which it times something outside its plots."""
    return {
        one: variants[one] for one, found in _described(script, variants, described).items() if BESIDE_PLOTS in found
    }


def _described(script: ReadScript, variants: dict[Variant, Code], described: Described) -> dict[Variant, Plots]:
    found = {}
    for variant, code in variants.items() if script.plots else ():
        with suppress(BadInput, CannotImportHere):  # its rows will say what is wrong
            found[variant] = described(code).result()
    return found


def _with_plot(variant: Variant, own: str, attribute: str) -> Variant:
    return structs.replace(variant, source=structs.replace(variant.source, plot=None if own == attribute else own))


def _paired(ours: Plots, theirs: Plots) -> dict[str, str]:
    """Those that agree most come first. Plots that are alike pair in order, if both sides have as many."""
    pairs: dict[str, str] = {}
    for facts in range(_FACTS, 0, -1):
        others = _alike({key: one for key, one in theirs.items() if key not in pairs.values()}, facts)
        for identity, keys in _alike({key: one for key, one in ours.items() if key not in pairs}, facts).items():
            pairs |= dict(zip(keys, others[identity], strict=True)) if len(keys) == len(others[identity]) else {}
    return pairs


def _alike(plots: Plots, facts: int) -> dict[str, list[str]]:
    alike = defaultdict(list)
    for attribute, one in plots.items():
        assert one.plot
        alike[repr((one.plot.title, one.plot.function, one.plot.constants, one.plot.points)[:facts])].append(attribute)
    return alike
