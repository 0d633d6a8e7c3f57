"""A flag that a signal handler can set."""

import threading
from contextlib import suppress


class Latch:
    """As `threading.Event`, whose `set` deadlocks in a handler that interrupts the event's own `set` or `wait`."""

    def __init__(self) -> None:
        self._is_set = False
        self._until_set = threading.Lock()
        self._until_set.acquire()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        with suppress(RuntimeError):  # it was released already
            self._until_set.release()

    def wait(self, timeout_s: float | None = None) -> bool:
        if not self._is_set and self._until_set.acquire(timeout=-1 if timeout_s is None else max(timeout_s, 0)):
            self.set()  # for the next thread that waits
        return self._is_set
