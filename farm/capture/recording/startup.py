"""Importing this has the process record its operators, from when it imports torch."""

import json
import os
from typing import Any

from farm.capture.journal import VARIABLE
from farm.measuring.compat.import_hooks import when_imported


def _start(_torch: Any) -> None:
    from farm.capture.recording.hooks import install

    install(**_request)


if _request := json.loads(os.environ.get(VARIABLE, "{}")):
    when_imported("torch", _start)
