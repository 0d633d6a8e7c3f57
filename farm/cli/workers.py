import json
import time
from typing import TYPE_CHECKING

import click

from farm.cli import options
from farm.cli.options import notify
from farm.errors import BadInput, Unavailable, unknown

if TYPE_CHECKING:
    from farm.gpus import Gpu
    from farm.records import Worker


@click.group()
def workers() -> None:
    """Start, list and stop workers, one for each device."""


@workers.command()
@options.gpus
@options.cpus
@click.option("--foreground", is_flag=True, help="Stay and log here, as a container or a batch job needs.")
@click.option("--exit-when-idle", type=click.FloatRange(0), metavar="SECONDS", help="Exit after so long with no work.")
@options.url
def start(gpus: str | None, cpus: int | None, foreground: bool, exit_when_idle: float | None, url: str | None) -> None:
    """Start workers in the background, and return when they are ready.

    With no flag: one for every visible GPU, or failing that, one CPU worker.
    """
    from farm import launcher
    from farm.ledger.roster import live_workers
    from farm.server.access import open_ledger

    seats = launcher.claim_seats(*choose_devices(gpus, cpus))
    orders = launcher.Orders(seats, url is None, exit_when_idle, foreground=foreground)
    with open_ledger(url, notify, keep_server=True) as ledger:
        live_workers(ledger)  # a wrong URL is reported here, not in a log
        if foreground:
            launcher.become_supervisor(ledger, orders)
        launcher.wait_until_ready(ledger, launcher.start_supervisor(ledger, orders), seats, notify)
    notify(f"Started {', '.join(seat.name for seat in seats)}.")


@workers.command("list")
@options.as_json
@options.url
def list_workers(as_json: bool, url: str | None) -> None:
    """List the live workers of every host."""
    from msgspec.structs import asdict

    from farm.cli.tables import print_table

    live = _live_workers(url)
    if as_json:
        return click.echo(json.dumps([asdict(worker) for worker in live], indent=2))
    if not live:
        return notify("No worker is running. Start one with `farm workers start`.")
    rows = [(one.name, one.pid, one.gpu_name or "cpu", one.state, one.note or one.run or "") for one in live]
    print_table(("name", "pid", "device", "state", ""), rows)


@workers.command()
@options.url
def check(url: str | None) -> None:
    """Exit 0 if this host has workers and all are healthy, else 3."""
    from farm.home import host_name

    here = [worker for worker in _live_workers(url) if worker.host == host_name()]
    if not here:
        raise Unavailable("this host has no live worker")
    if ill := [worker for worker in here if worker.state not in ("idle", "busy")]:
        raise Unavailable("\n".join(f"{one.name} is {one.state}: {one.note or 'not ready yet'}" for one in ill))


@workers.command()
@click.option("--url", expose_value=False, hidden=True)
def stop() -> None:
    """Stop your workers on this host. Their unfinished cases go back to the queue."""
    from farm import launcher

    supervisors = launcher.local_supervisors()
    launcher.stop_supervisors(supervisors)
    notify("Stopped this host's workers." if supervisors else "You have no workers on this host.")


@workers.command()
@click.argument("name", required=False)
@click.option("-n", "--lines", type=click.IntRange(0), default=40, show_default=True, help="Lines of each log.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing new lines.")
def logs(name: str | None, lines: int, follow: bool) -> None:
    """Print the logs of this host's workers, or of the one named, as in `gpu0`."""
    from farm.home import folder, host_name

    paths = {path.stem.removeprefix(f"{host_name()}-"): path for path in sorted(folder("logs").glob("*.log"))}
    if name is not None:
        name = name.removeprefix(f"{host_name()}-")
        if name not in paths:
            raise BadInput(unknown("worker", name, paths))
        paths = {name: paths[name]}
    if not paths:
        return notify("No worker has run here yet.")
    read: dict[str, int] = {}
    while not read or follow:
        for short, path in paths.items():
            with path.open("rb") as file:
                was_rotated = path.stat().st_size < read.get(short, 0)
                file.seek(0 if was_rotated else read.get(short, 0))
                new = file.read().decode(errors="replace").splitlines()
                for line in new if short in read else new[max(0, len(new) - lines) :]:
                    click.echo(f"{short} | {line}")
                read[short] = file.tell()
        time.sleep(0.3 if follow else 0)


def _live_workers(url: str | None) -> list["Worker"]:
    from farm.ledger.roster import live_workers
    from farm.server import managed
    from farm.server.access import open_ledger

    if not url and not managed.is_running():
        return []
    with open_ledger(url, notify) as ledger:
        return live_workers(ledger)


def choose_devices(gpus: str | None, cpus: int | None) -> tuple[list["Gpu"], int]:
    from farm.gpus import select_gpus, visible_gpus

    if gpus is not None:
        return select_gpus(gpus), cpus or 0
    if cpus:
        return [], cpus
    if visible := visible_gpus():
        return visible, 0
    if cpus == 0:
        raise BadInput("--cpus 0 with no visible GPU leaves no worker to start")
    notify("No GPU is visible, so this starts a CPU worker. It checks Triton kernels but cannot time them.")
    return [], 1
