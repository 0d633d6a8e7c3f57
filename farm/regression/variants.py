"""Splits one run's rows into its variants, to compare each later one with the first."""

import pyarrow as pa
import pyarrow.compute as pc

from farm.errors import BadInput


def variants_of(table: pa.Table, source: object) -> dict[str, pa.Table]:
    """By name, in plan order."""
    names = table["variant"].drop_null().unique()
    if len(names) < 2:
        found = f"only the variant {names[0].as_py()!r}" if len(names) else "no variants"
        raise BadInput(
            f"the rows of {source} have {found}, and a comparison needs two. "
            "Name a second file, or measure with [[variant]] tables or `farm run --against REV`."
        )
    if len(table["run_id"].unique()) > 1:
        raise BadInput(f"{source} holds several runs, and only the variants of one share a card. Name one run's file.")
    return {name.as_py(): table.filter(pc.equal(table["variant"], name)) for name in names}
