import json

import click

from farm.cli import options
from farm.cli.options import notify
from farm.errors import Unavailable
from farm.text.escaping import plain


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
    from farm.client.local_workers import start_lasting_workers

    with options.open_client(url, keep_server=True) as client:
        names = start_lasting_workers(client.server, gpus, cpus, exit_when_idle, foreground)
    notify(f"Started {', '.join(names)}.")


@workers.command("list")
@options.as_json
@options.url
def list_workers(as_json: bool, url: str | None) -> None:
    """List the live workers of every host."""
    from farm.launcher import local_supervisors
    from farm.render.screen import Screen
    from farm.render.table import Table
    from farm.server import managed

    with options.open_client(url) as client:
        live = client.workers()
    if as_json:
        return click.echo(json.dumps(live, indent=2))
    if not (live or url or managed.is_running()) and any(one.managed for one in local_supervisors()):
        return notify("The server is not running, and this host's workers wait for it. `farm server start` starts it.")
    if not live:
        return notify("No worker is running. Start one with `farm workers start`.")
    rows = [(w["name"], w["pid"], w["gpu_name"] or "cpu", w["state"], w["note"] or w["run"] or "") for w in live]
    screen = Screen.standard_output()
    screen.print(Table.of_rows(("name", "pid", "device", "state", ""), rows).lines(screen))


@workers.command()
@options.url
def check(url: str | None) -> None:
    """Exit 0 if this host has workers and all are healthy, else 3."""
    from farm.host.home import host_name

    with options.open_client(url) as client:
        here = [worker for worker in client.workers() if worker["host"] == host_name()]
    if not here:
        raise Unavailable("this host has no live worker")
    if ill := [worker for worker in here if worker["state"] not in ("idle", "busy")]:
        raise Unavailable("\n".join(f"{w['name']} is {w['state']}: {w['note'] or 'not ready yet'}" for w in ill))


@workers.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--drain", is_flag=True, help="Let each finish the group or the script in hand first.")
@options.url
def stop(names: tuple[str, ...], drain: bool, url: str | None) -> None:
    """Stop workers, and return when they have gone. Their unfinished cases go back to the queue.

    NAME is a worker of any host, as `farm workers list` shows it, or a host for all of its workers. With no NAME: the
    workers that were started on this host with your FARM_HOME.
    """
    from farm import launcher
    from farm.client.remote_workers import note_stop, stop_workers

    supervisors = [] if names else launcher.local_supervisors()
    if drain and (names or supervisors):
        notify("Waiting for the work in hand. If you interrupt this, the workers still stop.")
    with options.open_client(url) as client:
        if names:
            for name in stop_workers(client.server, names, drain):
                notify(plain(f"Stopped {name}."))
            return
        if supervisors:
            note_stop(client.server)
    (launcher.drain_supervisors if drain else launcher.stop_supervisors)(supervisors)
    none = "You have no workers on this host. To stop those of another, name them or their host."
    notify("Stopped this host's workers." if supervisors else none)


@workers.command()
@click.argument("name", required=False)
@click.option("-n", "--lines", type=click.IntRange(0), default=40, show_default=True, help="Lines of each log.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing new lines.")
@options.url
def logs(name: str | None, lines: int, follow: bool, url: str | None) -> None:
    """Print the logs of this host, and of the live workers of every other.

    NAME is one worker, as in `node3-gpu0`, or `gpu0` on this host. A host's name gives all of its logs.
    """
    from farm.client.logs import find_logs, read_logs

    with options.open_client(url) as client:
        if not (found := find_logs(client.server, name)):
            return notify("No worker is running, and none has run here yet.")
        for worker, line in read_logs(client.server, found, lines, follow):
            click.echo(plain(f"{worker} | {line.expandtabs()}"))
