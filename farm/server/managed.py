"""Starts and stops the Redis under FARM_HOME."""

import fcntl
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock

from farm.errors import Unavailable
from farm.host.home import folder, home
from farm.host.processes import is_alive, reap_daemons, start_daemon
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm.server.program import find_all, find_or_install
from farm.server.repair import repair_logs
from farm.server.settings import address, bound_to, configuration, password, save, server_file, split_bind, unwritable

_PATIENCE_S = 300  # loading or saving millions of results takes a while
_OTHER_FORMAT = "Can't handle RDB format"

Notify = Callable[[str], None]


def has_data() -> bool:
    return (home() / "server" / "redis.conf").exists()


def own_program() -> Path | None:
    """The one that last wrote the data, if it is still there."""
    noted = home() / "server" / "program"
    found = shutil.which(noted.read_text()) if noted.exists() else None
    return Path(found) if found else None


def is_running() -> bool:
    """Whether the server holds the lock on its data, which it does for as long as it lives."""
    if not has_data():
        return False
    with server_file("data.lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def runs_here(url: str | None) -> bool:
    """Whether this is the managed server, on this host. Another host may share FARM_HOME."""
    if url is None:
        return True
    if not has_data() or Address.parse(url).options.get("password") != password():
        return False
    with suppress(OSError, ValueError, psutil.Error):
        return folder("server").samefile(psutil.Process(int(server_file("redis.pid").read_text())).cwd())
    return False


def has_crashed() -> bool:
    """Redis removes its pid file when it is stopped, but not when it is killed."""
    return has_data() and server_file("redis.pid").exists() and not is_running()


def ensure_running(notify: Notify) -> bool:
    """Starts the server as it was last started. Returns whether it had to."""
    with _changing():
        return _start(notify)


def start(bind: str | None, notify: Notify) -> bool:
    """Runs the server with this TCP address beside its socket. Returns whether anything changed."""
    if bind is not None:
        split_bind(bind)
    with _changing():
        before = bound_to()
        if bind == before or (bind is None and (is_running() or has_crashed())):
            return _start(notify)
        was_running = _stop()
        try:
            save("bind", bind or "")
            return _start(notify)
        except Unavailable:
            save("bind", before or "")
            if was_running:
                _start(notify)
            raise


@contextmanager
def in_use(has_other_users: Callable[[], bool]) -> Iterator[None]:
    """The last command to leave stops a server that is not kept, whichever of them started it."""
    try:
        server_file("users.lock").touch(mode=0o600)
        lock = server_file("users.lock").open("ab")
    except OSError as error:
        raise unwritable(error) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)
            with suppress(BlockingIOError, Unavailable):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not is_kept() and is_running() and not has_other_users():
                    stop()


def keep() -> None:
    """Tells a command that started the server only for itself to leave it running."""
    with suppress(OSError):
        server_file("kept").touch(mode=0o600)


def is_kept() -> bool:
    return server_file("kept").exists()


def stop() -> bool:
    """Returns whether it was running."""
    if not has_data():
        return False
    with _changing():
        server_file("kept").unlink(missing_ok=True)
        return _stop()


@contextmanager
def _changing() -> Iterator[None]:
    try:
        with FileLock(server_file("change.lock"), mode=0o600):
            yield
    except OSError as error:
        raise unwritable(error) from None


def _start(notify: Notify) -> bool:
    if is_running():
        _wait_until_ready(None)
        return False
    repair_logs(notify)
    save("redis.conf", configuration())
    # An older Redis cannot read a newer one's data, so the one that wrote it comes first, whatever PATH says now.
    *earlier, last = dict.fromkeys([*filter(None, [own_program()]), *find_all()] or [find_or_install(notify)])
    for program in earlier:
        try:
            return _launch(program)
        except Unavailable:
            if _OTHER_FORMAT not in server_file("redis.log").read_text(errors="replace"):
                raise
    return _launch(last)


def _launch(program: Path) -> bool:
    for name in ("data.lock", "redis.log"):
        server_file(name).touch(mode=0o600)
    with server_file("data.lock").open("ab") as lock, server_file("redis.log").open("wb") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [program, server_file("redis.conf")]
        process = start_daemon(command, log, cwd=folder("server"), pass_fds=[lock.fileno()], umask=0o077)
    _wait_until_ready(process)
    save("program", str(program))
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
                last_words = "\n".join(server_file("redis.log").read_text(errors="replace").splitlines()[-4:])
                raise Unavailable(f"Redis did not start:\n{last_words.replace(password(), '***')}") from None
            is_loading = process is not None or "loading" in str(error).lower()
            if time.monotonic() - started > (_PATIENCE_S if is_loading else 3):
                hint = f"If another host runs the server in {home()}, set FARM_URL to it or use another FARM_HOME."
                raise Unavailable(f"{error}\n{hint}") from None
        time.sleep(0.01)


def _stop() -> bool:
    if not is_running():
        server_file("redis.pid").unlink(missing_ok=True)
        return False
    ledger = Ledger(address())
    with ledger.redis() as client:
        process = psutil.Process(client.info("server")["process_id"])
    ledger.close()
    process.terminate()
    deadline = time.monotonic() + _PATIENCE_S
    while is_running() or is_alive(process):  # the lock is free a moment before it can be reaped
        if time.monotonic() > deadline:
            raise Unavailable(f"Redis does not stop, perhaps because it cannot save; see {server_file('redis.log')}")
        time.sleep(0.01)
    reap_daemons()
    return True
