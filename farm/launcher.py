"""Starts and stops this host's workers. They run under a supervisor, a process of `farm_workers`."""

import hashlib
import os
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from farm.errors import BadInput, Unavailable
from farm.host.cache import limit_bytes
from farm.host.claims import claim
from farm.host.cores import spare_cores
from farm.host.files import replacing
from farm.host.gpus import Gpu
from farm.host.home import folder, home, host_name
from farm.host.processes import is_alive, reap_daemons, start_daemon
from farm.ledger.connection import Ledger
from farm.ledger.roster import live_workers
from farm.records import Worker
from farm.sources.setups.commands import timeout_s

DRAIN_SIGNAL = signal.SIGUSR1  # to a supervisor or a worker: stop once the group in hand is done

_READY_S = 300  # importing torch from a cold network disk is slow
_STOP_S = 20


class Slot(msgspec.Struct, frozen=True):
    """One worker's place: its device, and the descriptor whose holder alone may use that device."""

    id: str
    name: str
    gpu: Gpu | None
    claim: int


class SupervisorConfig(msgspec.Struct, frozen=True):
    """What a supervisor is told. The server's URL comes in FARM_URL, to keep it out of process listings."""

    slots: list[Slot]
    managed: bool  # whether the server is the one under FARM_HOME
    idle_exit_s: float | None = None
    parent: int | None = None  # a process that the supervisor must not outlive
    foreground: bool = False


class Supervisor(msgspec.Struct, frozen=True):
    pid: int
    started_at: float  # tells it from a later process with the same pid
    managed: bool

    def process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if _since_boot(process) == self.started_at and is_alive(process):
                return process
        return None


def claim_slots(gpus: Sequence[Gpu], cpus: int) -> list[Slot]:
    spare_cores()  # a bad setting of these is reported here, not in a log
    limit_bytes()
    timeout_s()
    claims: list[tuple[str, Gpu | None, socket.socket]] = []
    for gpu in gpus:
        held = claim(gpu.uuid)
        if held is None:
            raise BadInput(
                f"GPU {gpu.index} ({gpu.name}, {gpu.uuid}) has a worker already. "
                "`farm workers list` shows it, unless it serves another farm; `farm workers stop` stops yours."
            )
        claims.append((f"gpu{gpu.index}", gpu, held))
    number, scope = 0, hashlib.sha256(bytes(home())).hexdigest()[:16]
    while len(claims) < len(gpus) + cpus:
        if held := claim(f"{scope}-cpu{number}"):
            claims.append((f"cpu{number}", None, held))
        number += 1
    return [Slot(secrets.token_hex(8), f"{host_name()}-{name}", gpu, held.detach()) for name, gpu, held in claims]


def start_supervisor(ledger: Ledger, config: SupervisorConfig) -> Supervisor:
    """Starts it in the background, and hands it the slots."""
    claims = [slot.claim for slot in config.slots]
    try:
        with log_path(f"{host_name()}-supervisor").open("ab") as log:
            process = start_daemon(_command(), log, env=_environment(ledger, config), cwd="/", pass_fds=claims)
    except OSError as error:
        raise Unavailable(f"cannot start workers: {error}") from None
    finally:
        for descriptor in claims:
            os.close(descriptor)
    try:
        return _register(process.pid, config)
    except Unavailable:
        process.kill()
        raise


def become_supervisor(ledger: Ledger, config: SupervisorConfig) -> None:
    _register(os.getpid(), config)
    for slot in config.slots:
        os.set_inheritable(slot.claim, True)
    os.execve(sys.executable, _command(), _environment(ledger, config))


def wait_until_ready(ledger: Ledger, supervisor: Supervisor, slots: list[Slot], notify: Callable[[str], None]) -> None:
    """Waits until each worker has tried its device. If none can use it, they are stopped."""
    ids = {slot.id for slot in slots}
    deadline = time.monotonic() + _READY_S
    workers: list[Worker] = []
    try:
        while len(workers) < len(ids):
            if supervisor.process() is None or time.monotonic() > deadline:
                raise Unavailable("the workers did not start; `farm workers logs` says why")
            time.sleep(0.05)
            workers = [one for one in live_workers(ledger) if one.id in ids and one.state != "starting"]
        problems = [f"{one.name} failed its health check: {one.note}" for one in workers if one.state == "unhealthy"]
        if len(problems) == len(workers):
            raise Unavailable("\n".join(problems))
    except BaseException:
        stop_supervisors([supervisor])
        raise
    for problem in problems:
        notify(problem)


def local_supervisors() -> list[Supervisor]:
    running = []
    for path in (home() / "supervisors").glob(f"{host_name()}@*.json"):
        with suppress(OSError):
            supervisor = msgspec.json.decode(path.read_bytes(), type=Supervisor)
            if supervisor.process():
                running.append(supervisor)
            else:
                path.unlink()
    return running


def drain_supervisors(supervisors: Sequence[Supervisor]) -> None:
    """Returns when their workers have finished the groups in hand, and gone."""
    for process in filter(None, (supervisor.process() for supervisor in supervisors)):
        with suppress(psutil.Error):
            process.send_signal(DRAIN_SIGNAL)
            process.resume()
    while any(supervisor.process() for supervisor in supervisors):
        time.sleep(0.05)
    reap_daemons()


def stop_supervisors(supervisors: Sequence[Supervisor]) -> None:
    """Returns when they and all that they started have gone."""
    family: list[psutil.Process] = []
    for process in filter(None, (supervisor.process() for supervisor in supervisors)):
        with suppress(psutil.Error):
            family += [process, *process.children(recursive=True)]
            process.terminate()
            process.resume()
    deadline = time.monotonic() + _STOP_S
    while (alive := [process for process in family if _is_ours_and_alive(process)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in alive:
        with suppress(psutil.Error):
            process.kill()
    reap_daemons()


def log_path(name: str) -> Path:
    return folder("logs") / f"{name}.log"


def _is_ours_and_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        # A supervisor restarts the managed server after a crash, and that is meant to outlive it.
        is_server = process.name() in ("redis-server", "valkey-server")
        return is_alive(process) and not is_server
    return False


def _since_boot(process: psutil.Process) -> float:
    return round(process.create_time() - psutil.boot_time(), 2)  # the same after the clock is set


def _register(pid: int, config: SupervisorConfig) -> Supervisor:
    supervisor = Supervisor(pid, _since_boot(psutil.Process(pid)), config.managed)
    try:
        with replacing(folder("supervisors") / f"{host_name()}@{pid}.json", mode=0o600) as file:
            file.write(msgspec.json.encode(supervisor))
    except OSError as error:
        raise Unavailable(f"cannot write in {home()}: {error.strerror}") from None
    return supervisor


def _command() -> list[str]:
    return [sys.executable, "-P", "-m", "farm_workers.service.supervisor"]


def _environment(ledger: Ledger, config: SupervisorConfig) -> dict[str, str]:
    given = {"FARM_URL": ledger.address.url, "FARM_HOME": str(home())}
    if paths := os.environ.get("PYTHONPATH"):  # workers run in other folders
        given["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths.split(os.pathsep))
    # Celery would obey its variables, which may be meant for another program.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("CELERY_")}
    return inherited | given | {"FARM_ORDERS": msgspec.json.encode(config).decode()}
