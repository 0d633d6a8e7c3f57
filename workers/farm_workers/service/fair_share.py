"""Fair shares of one device. The queue takes users in turn; this evens out the time that they get."""

from collections.abc import Set

SLICE_S = 1.0  # while another run waits, a batch is handed back at the first end of a group after this long
LOOK_EVERY_S = 0.2  # between groups, for a run of a higher priority


class FairShare:
    """Among the runs of one priority."""

    def __init__(self) -> None:
        self._ahead_s: dict[str, float] = {}  # by user: time had beyond the least served of those who wait

    def must_wait(self, user: str, rivals: Set[str]) -> bool:
        contenders = {user, *rivals}
        least = min(self._ahead_s.get(one, 0.0) for one in contenders)
        self._ahead_s = {one: self._ahead_s.get(one, 0.0) - least for one in contenders}
        return self._ahead_s[user] > SLICE_S

    def charge(self, user: str, seconds: float) -> None:
        self._ahead_s[user] = self._ahead_s.get(user, 0.0) + seconds
