"""How a command reaches its ledger: at the URL it was given, or on the managed server."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from farm.launcher import local_supervisors
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm.server import managed, settings


@contextmanager
def open_ledger(url: str | None, notify: Callable[[str], None], *, keep_server: bool = False) -> Iterator[Ledger]:
    """Starts the managed server if it is needed, and afterwards stops it again unless it is kept or in use."""
    if url:
        with closing(Ledger(Address.parse(url))) as ledger:
            yield ledger
        return
    keep_server = keep_server or managed.has_crashed()  # other hosts may be waiting for it
    with managed.in_use(_is_in_use):
        managed.ensure_running(notify)
        if keep_server:
            managed.keep()
        with closing(Ledger(settings.address())) as ledger:
            yield ledger


def _is_in_use() -> bool:
    ledger = Ledger(settings.address())
    with ledger.redis() as client:
        clients = client.client_list()
        own = client.client_id()
    ledger.close()
    return any(int(other["id"]) != own for other in clients) or any(one.managed for one in local_supervisors())
