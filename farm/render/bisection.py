"""What `farm bisect` says of a commit's cases."""

from farm.analysis.regression.comparison import Change
from farm.text.words import cause, figure, spell_case, times


def spell_change(change: Change) -> str:
    case = spell_case(change.row | {"variant": None}, ())
    if change.ratio and change.base_us and change.new_us:
        notes = "".join(f"; {note}" for note in change.notes)
        return f"{case}: {figure(change.base_us)} → {figure(change.new_us)} µs, {times(change.ratio)}{notes}"
    if change.new is None:
        return f"{case}: missing"
    why = "; ".join(change.notes) or cause(change.new["detail"])
    return f"{case}: {change.new['status']}" + (f", {why}" if why else "")
