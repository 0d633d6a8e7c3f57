"""Publishes Celery tasks. A task names one batch; the ledger makes it safe to deliver a task twice, or never.

It uses kombu alone, since a Celery app would obey the caller's CELERY_* variables, which may be another program's.
"""

import threading

from kombu import Connection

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
    "priority_steps": [0],
    "max_retries": 0,
}


class Publisher:
    def __init__(self, address: Address) -> None:
        self._connection = Connection(address.broker_url, ssl=address.broker_tls, transport_options=TRANSPORT_OPTIONS)
        self._lock = threading.Lock()

    def publish(self, sends: dict[str, str]) -> None:
        """Puts each batch in its queue. The task's id is the batch, which is how a sweep finds it there."""
        with self._lock:
            producer = self._connection.Producer(auto_declare=False)
            for batch, queue in sends.items():
                # Version 2 of Celery's message protocol.
                headers = {"lang": "py", "task": RUN_BATCH, "id": batch, "ignore_result": True}
                producer.publish([[batch], {}, {}], queue, serializer="json", headers=headers, correlation_id=batch)

    def close(self) -> None:
        self._connection.release()
