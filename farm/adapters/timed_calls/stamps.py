"""Values that a script makes anew in each run. A case that one named could never be paired with another run's."""

import re
import time

_UUID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?[147][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d:\d\d")
_SINCE_1970 = re.compile(r"(?<!\d)(\d{10})(?:\d{3}){0,3}(?!\d)")  # in seconds, or down to nanoseconds
_DAY_S = 24 * 3600


def is_of_this_run(value: object) -> bool:
    """Whether it holds a UUID, or the time or the date of about now."""
    text, now = str(value), time.time()
    days = (time.strftime("%y[-_./]?%m[-_./]?%d", time.localtime(now + shift)) for shift in (-_DAY_S, 0, _DAY_S))
    has_date = isinstance(value, str) and re.search(rf"(?<!\d)(\d\d)?({'|'.join(days)})", text)
    has_seconds = any(abs(int(seconds) - now) < _DAY_S for seconds in _SINCE_1970.findall(text))
    return bool(has_date or has_seconds or _UUID.search(text) or _TIME_OF_DAY.search(text))
