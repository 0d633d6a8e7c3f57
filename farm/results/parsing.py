"""The JSON of `params` and `config`, which many rows share."""

import functools
import json
from typing import Any


@functools.lru_cache(2**17)
def parsed(text: str) -> Any:
    """The result is shared, so leave it unchanged."""
    return json.loads(text)
