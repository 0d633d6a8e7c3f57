"""Operations that are sent at once, and whose replies are read later. Waiting for each would idle the card."""

import json
import time
from collections import deque
from typing import Any

from farm.errors import Unavailable
from farm.ledger.connection import Argument, Ledger

_OVERDUE_S = 0.01


class Outbox:
    """For one thread, and operations that send no tasks. One whose reply is lost or is an error is run again."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._unconfirmed: deque[tuple[Any, ...]] = deque()
        self._connection: Any = None  # on which their replies are due, unless it has failed
        self._since = 0.0

    @property
    def has_unsent(self) -> bool:
        return bool(self._unconfirmed) and self._connection is None

    @property
    def is_overdue(self) -> bool:
        return self.has_unsent or (bool(self._unconfirmed) and time.monotonic() - self._since > _OVERDUE_S)

    def post(self, operation: str, *arguments: Argument) -> None:
        """Never fails: `confirm` does, if the server has not taken it."""
        is_first, call = not self._unconfirmed, (operation, *arguments)
        self._unconfirmed.append(call)
        try:
            with self._ledger.redis() as client:
                if is_first:
                    self._connection, self._since = client.connection_pool.get_connection(), time.monotonic()
                if self._connection:
                    self._connection.send_command("EVALSHA", self._ledger.script_hash, 0, *call, check_health=False)
        except Unavailable:
            self._give_connection_back()

    def confirm(self) -> list[Any]:
        """Returns their values. If it raises Unavailable, it can be called again."""
        values = []
        try:
            with self._ledger.redis():
                while self._connection and self._unconfirmed:
                    values.append(json.loads(self._connection.read_response())["value"])
                    self._unconfirmed.popleft()
        except Unavailable:
            pass  # the rest are run again, which says what is wrong
        finally:
            self._give_connection_back()
        while self._unconfirmed:
            values.append(self._ledger.call(*self._unconfirmed[0]))
            self._unconfirmed.popleft()
        return values

    def _give_connection_back(self) -> None:
        if connection := self._connection:
            self._connection = None
            if self._unconfirmed:  # its next user must not get their replies
                connection.disconnect()
            with self._ledger.redis() as client:
                client.connection_pool.release(connection)
