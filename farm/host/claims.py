"""Locks that every process of a host sees, whoever its user is, and that go with their last holder."""

import socket


def claim(name: str) -> socket.socket | None:
    """None if another process holds it. Closing the socket gives it up."""
    held = socket.socket(socket.AF_UNIX)
    try:
        held.bind(f"\0gpu-farm/{name}")
    except OSError:
        held.close()
        return None
    return held
