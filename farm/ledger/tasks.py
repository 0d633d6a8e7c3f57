"""Publishes Celery tasks. A task names one batch; the ledger makes it safe to deliver a task twice, or never.

It uses kombu alone, since a Celery app would obey the caller's CELERY_* variables, which may be another program's.
"""

import threading
import uuid
from collections.abc import Iterable

from kombu import Connection

from farm import routing
from farm.ledger import keys
from farm.ledger.address import Address

RUN_BATCH = "farm.run_batch"
TRANSPORT_OPTIONS = {
    # With emulated acks, one failed ack wedges a worker. The ledger sends lost work again instead.
    "ack_emulation": False,
    # Default sockets hang for minutes after a network cut.
    "socket_timeout": 5,
    "socket_connect_timeout": 3,
    "socket_keepalive": True,
    "health_check_interval": 5,
    "priority_steps": sorted(routing.PRIORITIES.values()),
    "max_retries": 0,
}


class Publisher:
    def __init__(self, address: Address) -> None:
        self._connection = Connection(address.broker_url, ssl=address.broker_tls, transport_options=TRANSPORT_OPTIONS)
        self._lock = threading.Lock()

    def publish(self, tasks: Iterable[tuple[str, str, int]]) -> None:
        """Each is a batch, a route and a priority."""
        with self._lock:
            producer = self._connection.Producer(auto_declare=False)
            for ref, route, priority in tasks:
                # Version 2 of Celery's message protocol. A batch that is sent again is another task to a monitor.
                headers = {"lang": "py", "task": RUN_BATCH, "id": str(uuid.uuid4()), "ignore_result": True}
                headers |= {"argsrepr": repr((ref,)), "kwargsrepr": "{}"}
                producer.publish(
                    [[ref], {}, {}], keys.queue(route), priority=priority, serializer="json", headers=headers
                )

    def close(self) -> None:
        self._connection.release()
