"""Starts and stops the Redis under FARM_HOME."""

import fcntl
import hashlib
import os
import re
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
from filelock import FileLock

from farm.errors import BadInput, Unavailable
from farm.files import replacing
from farm.home import folder, home
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm.server.program import find_or_install

_MAX_SOCKET_PATH_BYTES = 100
_PATIENCE_S = 300  # loading or saving millions of results takes a while

Notify = Callable[[str], None]


def address() -> Address:
    return Address(f"unix://:{_password()}@{quote(str(_socket_path()))}")


def has_data() -> bool:
    return (home() / "server" / "redis.conf").exists()


def is_running() -> bool:
    """Whether the server holds the lock on its data, which it does for as long as it lives."""
    if not has_data():
        return False
    with _file("data.lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def has_crashed() -> bool:
    """Redis removes its pid file when it is stopped, but not when it is killed."""
    return has_data() and _file("redis.pid").exists() and not is_running()


def ensure_running(notify: Notify) -> bool:
    """Starts the server as it was last started. Returns whether it had to."""
    with _changing():
        return _start(notify)


def start(bind: str | None, notify: Notify) -> bool:
    """Runs the server with this TCP address beside its socket. Returns whether anything changed."""
    if bind is not None:
        _split_bind(bind)
    with _changing():
        before = bound_to()
        if bind == before or (bind is None and (is_running() or has_crashed())):
            return _start(notify)
        was_running = _stop()
        try:
            _save("bind", bind or "")
            return _start(notify)
        except Unavailable:
            _save("bind", before or "")
            if was_running:
                _start(notify)
            raise


def keep() -> None:
    """Tells a command that started the server only for itself to leave it running."""
    with suppress(OSError):
        _file("kept").touch(mode=0o600)


def is_kept() -> bool:
    return _file("kept").exists()


def stop() -> bool:
    """Returns whether it was running."""
    if not has_data():
        return False
    with _changing():
        _file("kept").unlink(missing_ok=True)
        return _stop()


def bound_to() -> str | None:
    return (_file("bind").read_text() or None) if _file("bind").exists() else None


def join_url(bind: str) -> str:
    """The URL for other hosts. It holds the password."""
    host, port = _split_bind(bind)
    host = socket.getfqdn() if host in ("0.0.0.0", "::") else host
    return f"redis://:{_password()}@{f'[{host}]' if ':' in host else host}:{port}/0"


@contextmanager
def _changing() -> Iterator[None]:
    try:
        with FileLock(_file("change.lock"), mode=0o600):
            yield
    except OSError as error:
        raise _unwritable(error) from None


def _start(notify: Notify) -> bool:
    if is_running():
        _wait_until_ready(None)
        return False
    program = find_or_install(notify)
    _save("redis.conf", _configuration())
    for name in ("data.lock", "redis.log"):
        _file(name).touch(mode=0o600)
    with _file("data.lock").open("ab") as lock, _file("redis.log").open("wb") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen(
            [program, _file("redis.conf")],
            cwd=folder("server"),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
            umask=0o077,
        )
    _wait_until_ready(process)
    return True


def _wait_until_ready(process: subprocess.Popen[bytes] | None) -> None:
    ledger = Ledger(address())
    started = time.monotonic()
    while True:
        try:
            with ledger.redis() as client:
                client.exists("any key")  # unlike PING, refused while loading and answered when the disk is full
            return ledger.close()
        except Unavailable as error:
            if process is not None and process.poll() is not None:
                last_words = "\n".join(_file("redis.log").read_text(errors="replace").splitlines()[-4:])
                raise Unavailable(f"Redis did not start:\n{last_words.replace(_password(), '***')}") from None
            is_loading = process is not None or "loading" in str(error).lower()
            if time.monotonic() - started > (_PATIENCE_S if is_loading else 3):
                hint = f"If another host runs the server in {home()}, set FARM_URL to it or use another FARM_HOME."
                raise Unavailable(f"{error}\n{hint}") from None
        time.sleep(0.01)


def _stop() -> bool:
    if not is_running():
        _file("redis.pid").unlink(missing_ok=True)
        return False
    ledger = Ledger(address())
    with ledger.redis() as client:
        process = psutil.Process(client.info("server")["process_id"])
    ledger.close()
    process.terminate()
    deadline = time.monotonic() + _PATIENCE_S
    while is_running():
        if time.monotonic() > deadline:
            raise Unavailable(f"Redis does not stop, perhaps because it cannot save; see {_file('redis.log')}")
        time.sleep(0.01)
    with suppress(psutil.Error):
        process.wait(0)
    return True


def _configuration() -> str:
    settings = {
        "unixsocket": _quoted(_socket_path()),
        "unixsocketperm": "600",
        "requirepass": _password(),
        "pidfile": "redis.pid",
        "appendonly": "yes",
        "save": '""',
        "maxmemory-policy": "noeviction",
        "port": "0",
    }
    if bind := bound_to():
        settings["bind"], settings["port"] = _split_bind(bind)
    return "".join(f"{name} {value}\n" for name, value in settings.items())


def _quoted(path: Path) -> str:
    return '"' + "".join(f"\\x{byte:02x}" for byte in bytes(path)) + '"'


def _split_bind(bind: str) -> tuple[str, str]:
    match = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", bind)
    if not match or not 0 < int(match[2]) < 2**16:
        raise BadInput(f"--bind: cannot read {bind!r}; write HOST:PORT, as in 0.0.0.0:6379")
    return match[1].strip("[]"), match[2]


def _password() -> str:
    path = _file("password")
    try:
        if not path.exists():
            with FileLock(_file("password.lock"), mode=0o600):
                if not path.exists():
                    _save("password", secrets.token_hex(24))
        return path.read_text()
    except OSError as error:
        raise _unwritable(error) from None


def _socket_path() -> Path:
    path = _file("redis.sock")
    if len(bytes(path)) <= _MAX_SOCKET_PATH_BYTES:
        return path
    # Not TMPDIR, which may be long too and differs from job to job.
    short = Path(f"/tmp/farm-{os.getuid()}-{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    short.mkdir(mode=0o700, exist_ok=True)
    status = short.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise Unavailable(f"{short} is not yours alone; remove it, or set FARM_HOME to a shorter path")
    return short / path.name


def _file(name: str) -> Path:
    return folder("server") / name


def _save(name: str, text: str) -> None:
    if not _file(name).exists() or _file(name).read_text() != text:
        with replacing(_file(name), mode=0o600) as file:
            file.write(text.encode())


def _unwritable(error: OSError) -> Unavailable:
    return Unavailable(f"cannot use {home()}: {error.strerror}. Make room, or set FARM_HOME to a writable folder.")
