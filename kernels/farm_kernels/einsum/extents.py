"""Finds how far each letter runs, and checks that the shapes fit the spec."""

from collections.abc import Mapping, Sequence

from farm_kernels.einsum.spec import Spec, Term, refuse, stands_alone


def find_extents(
    spec: Spec,
    a_shape: Sequence[int],
    b_shape: Sequence[int],
    out_shape: Sequence[int] | None,
    table_lengths: Mapping[str, int],
) -> dict[str, int]:
    shaped = [("a", spec.a, a_shape), ("b", spec.b, b_shape)]
    if out_shape is not None:
        shaped.append(("out_shape", tuple((term,) for term in spec.output), out_shape))
    extents: dict[str, int] = {}
    origins: dict[str, str] = {}
    for name, indices, shape in shaped:
        if len(shape) != len(indices):
            raise ValueError(f"{name} has {len(shape)} axes, {list(shape)}, but {spec.text!r} gives it {len(indices)}")
        for number, (index, size) in enumerate(zip(indices, shape, strict=True)):
            if not stands_alone(index):
                continue
            letter, place = index[0].letter, index[0].place
            origin = origins.setdefault(letter, f"axis {number} of {name}")
            if extents.setdefault(letter, size) != size:
                refuse(spec.text, place, f"{name} has {size} for {letter!r}, but {origin} has {extents[letter]}")
    for term in spec.output:
        if term.letter not in extents:
            refuse(spec.text, term.place, f"out_shape is needed, as {term.letter!r} stands alone on no axis")
    for term in spec.terms:
        if term.letter not in extents:
            refuse(spec.text, term.place, f"spec gives {term.letter!r} no extent, as it stands alone on no axis")
        _check_table(spec, term, extents[term.letter], table_lengths)
    return extents


def _check_table(spec: Spec, term: Term, extent: int, lengths: Mapping[str, int]) -> None:
    if term.table is None:
        return
    if term.table not in lengths:
        refuse(spec.text, term.place, f"tables has no {term.table!r}")
    if lengths[term.table] != extent:
        complaint = f"tables[{term.table!r}] has length {lengths[term.table]}, but {term.letter!r} has extent {extent}"
        refuse(spec.text, term.place, complaint)
