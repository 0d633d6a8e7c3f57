"""An age as people write it."""

import re

_SECONDS_IN = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
# There is no `m`, since months taken for minutes would remove runs that were meant to stay.
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) *(s|min|h|d|w)(?:(?:econd|ute|our|ay|eek)s?)?(?: ago)?")


def seconds_of(age: str) -> float | None:
    """None if it is not an age."""
    match = _AGE.fullmatch(age.strip())
    return float(match[1]) * _SECONDS_IN[match[2]] if match else None
