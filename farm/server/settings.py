"""The managed server's files under FARM_HOME: its configuration, its password and its addresses."""

import hashlib
import os
import re
import secrets
import socket
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from farm.errors import BadInput, Unavailable
from farm.host.files import replacing
from farm.host.home import folder, home
from farm.ledger.address import Address

_MAX_SOCKET_PATH_BYTES = 100


def address() -> Address:
    return Address(f"unix://:{password()}@{quote(str(_socket_path()))}")


def bound_to() -> str | None:
    return (server_file("bind").read_text() or None) if server_file("bind").exists() else None


def join_url(bind: str) -> str:
    """The URL for other hosts. It holds the password."""
    host, port = split_bind(bind)
    host = socket.getfqdn() if host in ("0.0.0.0", "::") else host
    return f"redis://:{password()}@{f'[{host}]' if ':' in host else host}:{port}/0"


def configuration() -> str:
    settings = {
        "unixsocket": _quoted(_socket_path()),
        "unixsocketperm": "600",
        "requirepass": password(),
        "pidfile": "redis.pid",
        "appendonly": "yes",
        "save": '""',
        "maxmemory-policy": "noeviction",
        "port": "0",
    }
    if bind := bound_to():
        settings["bind"], settings["port"] = split_bind(bind)
    return "".join(f"{name} {value}\n" for name, value in settings.items())


def _quoted(path: Path) -> str:
    return '"' + "".join(f"\\x{byte:02x}" for byte in bytes(path)) + '"'


def split_bind(bind: str) -> tuple[str, str]:
    match = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", bind)
    if not match or not 0 < int(match[2]) < 2**16:
        raise BadInput(f"--bind: cannot read {bind!r}; write HOST:PORT, as in 0.0.0.0:6379")
    return match[1].strip("[]"), match[2]


def password() -> str:
    path = server_file("password")
    try:
        if not path.exists():
            with FileLock(server_file("password.lock"), mode=0o600):
                if not path.exists():
                    save("password", secrets.token_hex(24))
        return path.read_text()
    except OSError as error:
        raise unwritable(error) from None


def _socket_path() -> Path:
    path = server_file("redis.sock")
    if len(bytes(path)) <= _MAX_SOCKET_PATH_BYTES:
        return path
    # Not TMPDIR, which may be long too and differs from job to job.
    short = Path(f"/tmp/farm-{os.getuid()}-{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    short.mkdir(mode=0o700, exist_ok=True)
    status = short.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise Unavailable(f"{short} is not yours alone; remove it, or set FARM_HOME to a shorter path")
    return short / path.name


def server_file(name: str) -> Path:
    return folder("server") / name


def save(name: str, text: str) -> None:
    if not server_file(name).exists() or server_file(name).read_text() != text:
        with replacing(server_file(name), mode=0o600) as file:
            file.write(text.encode())


def unwritable(error: OSError) -> Unavailable:
    return Unavailable(f"cannot use {home()}: {error.strerror}. Make room, or set FARM_HOME to a writable folder.")
