"""Splits one run's rows into its variants, to compare each later one with the first."""

import pyarrow as pa
import pyarrow.compute as pc

from farm.errors import BadInput
from farm.results.reading import values_of

_OF_A_CASE = ("benchmark", "params", "provider", "mode", "config", "gpu_model")


def variants_of(table: pa.Table, source: object) -> dict[str, pa.Table]:
    """By name, with the base first."""
    names = _in_order(table)
    if len(names) < 2:
        found = f"only the variant {names[0]!r}" if names else "no variants"
        raise BadInput(
            f"the rows of {source} have {found}, and a comparison needs two. "
            "Name a second file, or measure with [[variant]] tables or `farm run --against REV`."
        )
    if len(table["run_id"].unique()) > 1:
        raise BadInput(f"{source} holds several runs, and only the variants of one share a card. Name one run's file.")
    return {name: table.filter(pc.equal(table["variant"], name)) for name in names}


def _in_order(table: pa.Table) -> list[str]:
    """The matrix's order shows in a case that every variant has. The name `base` outlasts sorting the rows."""
    cases = zip(*(values_of(table, column) for column in _OF_A_CASE), strict=True)
    variants = values_of(table, "variant")
    alike: dict[tuple[str, ...], list[str]] = {}
    for case, variant in zip(cases, variants, strict=True):
        alike.setdefault(case, []).append(variant)
    names = dict.fromkeys([*max(alike.values(), key=len, default=[]), *variants])
    return sorted(filter(None, names), key=lambda name: name != "base")
