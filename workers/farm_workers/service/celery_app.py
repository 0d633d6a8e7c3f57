"""The worker's Celery app. The launcher has left CELERY_* variables out, since they would win over these settings."""

from typing import Any

from celery import Celery
from celery.worker.consumer import Consumer
from celery.worker.control import Panel
from kombu.transport.virtual import QoS

from farm.ledger import keys
from farm.ledger.address import Address
from farm.ledger.tasks import TRANSPORT_OPTIONS

_EVENTS_EVERY_S = 2.0
_RECONNECT_S = 1
_HARMLESS_CONTROLS = ("enable_events", "disable_events", "heartbeat")


class _Consumer(Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        """Celery's own pauses grow to 30 s, in which a card would idle though the server is back."""
        conn.ensure_connection(interval_start=_RECONNECT_S, interval_max=_RECONNECT_S)
        return super().ensure_connected(conn)

    def on_send_event_buffered(self) -> None:
        """The tasks' events go together, on a timer. Celery would send each at once, just as a batch begins."""

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_EVENTS_EVERY_S, self._flush_events)


def make_app(address: Address) -> Celery:
    # The ledger sends lost work again. kombu would try to as well, and leave a file in /tmp if the server is down.
    QoS.restore_at_shutdown = False
    app = Celery("farm", set_as_current=False, fixups=[])
    app.conf.update(
        broker_url=address.broker_url,
        broker_use_ssl=address.broker_tls,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options=TRANSPORT_OPTIONS,
        accept_content=["json"],
        task_acks_late=True,
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_disable_prefetch=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def make_controller(app: Celery, name: str, routes: list[str], is_monitored: bool) -> Any:
    """One that `is_monitored` sends events and answers `celery inspect`."""
    app.conf.worker_enable_remote_control = is_monitored
    _refuse_controls()
    Panel.data["stats"] = _stats_without_passwords
    return app.WorkController(
        hostname=name,
        pool_cls="threads",
        concurrency=1,
        queues=[keys.queue(route) for route in routes],
        consumer_cls=_Consumer,
        task_events=is_monitored,
        without_heartbeat=not is_monitored,
        heartbeat_interval=_EVENTS_EVERY_S,
        without_mingle=True,
        without_gossip=True,
    )


def _stats_without_passwords(state: Any, **_: object) -> dict[str, Any]:
    """Celery's own leave in that of a socket's URL, and that of a TLS key. Flower would show them on its page."""
    stats = state.consumer.controller.stats()
    return stats | {"broker": {"transport": "redis", "hostname": state.app.connection().as_uri()}}


def _refuse_controls() -> None:
    """They would act behind the ledger's back. `add_consumer`, for one, would time an H100's cases on another card."""

    def refuse(state: object, **_: object) -> dict[str, str]:
        return {"error": "farm's workers can only be inspected; use `farm cancel` and `farm workers stop`"}

    for name, command in Panel.meta.items():
        if command.type == "control" and name not in _HARMLESS_CONTROLS:
            Panel.data[name] = refuse
