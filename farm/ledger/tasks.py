"""The Celery app. A task names one batch; the ledger makes it safe to deliver a task twice, or never."""

import os

from celery import Celery

from farm.ledger.address import Address

RUN_BATCH = "farm.run_batch"


def make_app(address: Address) -> Celery:
    # These would win over the settings below, and may be meant for another program.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("farm", set_as_current=False, fixups=[])
    app.conf.update(
        broker_url=address.broker_url,
        broker_use_ssl=address.broker_tls,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={
            # With emulated acks, one failed ack wedges a worker. The ledger sends lost work again instead.
            "ack_emulation": False,
            # Default sockets hang for minutes after a network cut.
            "socket_timeout": 5,
            "socket_connect_timeout": 3,
            "socket_keepalive": True,
            "health_check_interval": 5,
            "priority_steps": [0],
            "max_retries": 0,
        },
        accept_content=["json"],
        task_serializer="json",
        task_acks_late=True,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_disable_prefetch=True,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def publish(app: Celery, sends: dict[str, str]) -> None:
    """Puts each batch in its queue. The task's id is the batch, which is how a sweep finds it there."""
    for batch, queue in sends.items():
        app.send_task(RUN_BATCH, [batch], task_id=batch, queue=queue, ignore_result=True)
