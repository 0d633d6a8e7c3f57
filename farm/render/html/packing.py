"""What the page needs only later travels compressed, and its script unpacks that when it is wanted."""

import base64
import gzip

import msgspec
from markupsafe import Markup


def packed(value: object) -> Markup:
    """JSON, gzip and base64, which is safe in an attribute."""
    return Markup(base64.b64encode(gzip.compress(msgspec.json.encode(value), 3, mtime=0)).decode())
