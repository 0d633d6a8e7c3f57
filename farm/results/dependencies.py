"""What each fingerprint of a result file depends on. It is in the metadata, since many rows share a long list."""

import base64

import msgspec
import pyarrow as pa


def packed(dependencies: dict[str, list[str]]) -> str:
    return base64.b64encode(pa.compress(msgspec.json.encode(dependencies), "zstd", asbytes=True)).decode()


def unpacked(text: str) -> dict[str, list[str]]:
    """Empty if it is lost or damaged."""
    try:
        stream = pa.input_stream(pa.py_buffer(base64.b64decode(text)), compression="zstd")
        return msgspec.json.decode(stream.read(), type=dict[str, list[str]])
    except (ValueError, OSError, msgspec.DecodeError):
        return {}
