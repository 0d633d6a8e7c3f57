"""How a command reaches its ledger: at the URL it was given, or on the managed server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from farm.errors import Unavailable
from farm.launcher import local_supervisors
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm.server import managed, settings


@contextmanager
def open_ledger(url: str | None, notify: Callable[[str], None], *, keep_server: bool = False) -> Iterator[Ledger]:
    """Starts the managed server if it is needed, and afterwards stops it again unless it is kept or in use."""
    keep_server = keep_server or (not url and managed.has_crashed())  # other hosts may be waiting for it
    started = not url and managed.ensure_running(notify)
    if keep_server and not url:
        managed.keep()
    ledger = Ledger(Address.parse(url) if url else settings.address())
    try:
        yield ledger
    finally:
        ledger.close()
        if started and not managed.is_kept():
            with suppress(Unavailable):
                if not _is_in_use():
                    managed.stop()


def _is_in_use() -> bool:
    ledger = Ledger(settings.address())
    with ledger.redis() as client:
        clients = client.client_list()
        own = client.client_id()
    ledger.close()
    return any(int(other["id"]) != own for other in clients) or any(one.managed for one in local_supervisors())
