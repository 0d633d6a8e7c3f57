import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from logging.handlers import RotatingFileHandler

from farm.errors import Unavailable
from farm.launcher import log_path

_run_prefix = ContextVar("run_prefix", default="")  # for each thread, since others may serve another run


def start_logging(name: str, to_file: bool, to_stderr: bool) -> None:
    """A full disk costs log lines, and nothing else."""
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stderr)] if to_stderr else []
    if to_file:
        with suppress(OSError, Unavailable):
            handlers.append(RotatingFileHandler(log_path(name), maxBytes=5 * 2**20, backupCount=1, encoding="utf-8"))
    prefix = f"{name} " if to_stderr else ""
    logging.raiseExceptions = False
    line = f"%(asctime)s {prefix}%(run_prefix)s%(message)s"
    logging.basicConfig(level=logging.INFO, format=line, handlers=handlers or None)
    for handler in logging.getLogger().handlers:
        handler.addFilter(_add_run_prefix)
    for library in ("celery", "kombu"):
        logging.getLogger(library).setLevel(logging.ERROR)


@contextmanager
def naming_run(run_id: str) -> Iterator[None]:
    """In each line that this thread logs."""
    token = _run_prefix.set(f"run {run_id}: ")
    try:
        yield
    finally:
        _run_prefix.reset(token)


def _add_run_prefix(record: logging.LogRecord) -> bool:
    record.run_prefix = _run_prefix.get()
    return True
