import logging
import sys
from contextlib import suppress
from logging.handlers import RotatingFileHandler

from farm.errors import Unavailable
from farm.launcher import log_path


def start_logging(name: str, to_file: bool, to_stderr: bool) -> None:
    """A full disk costs log lines, and nothing else."""
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stderr)] if to_stderr else []
    if to_file:
        with suppress(OSError, Unavailable):
            handlers.append(RotatingFileHandler(log_path(name), maxBytes=5 * 2**20, backupCount=1, encoding="utf-8"))
    prefix = f"{name} " if to_stderr else ""
    logging.raiseExceptions = False
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {prefix}%(message)s", handlers=handlers or None)
    for library in ("celery", "kombu"):
        logging.getLogger(library).setLevel(logging.ERROR)
