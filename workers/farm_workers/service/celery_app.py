"""The worker's Celery app. The launcher has left CELERY_* variables out, since they would win over these settings."""

from celery import Celery

from farm.ledger.address import Address
from farm.ledger.tasks import TRANSPORT_OPTIONS


def make_app(address: Address) -> Celery:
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
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app
