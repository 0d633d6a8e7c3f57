import click

from farm.cli.options import notify


@click.group()
def server() -> None:
    """Start and stop the Redis that farm manages."""


@server.command()
@click.option("--bind", metavar="HOST:PORT", help="Let other hosts in, with a password.")
def start(bind: str | None) -> None:
    """Start the server. With --bind, print the line that joins a worker."""
    from farm.host.home import home
    from farm.server import managed, settings

    before, changed = settings.bound_to(), managed.start(bind, notify)
    managed.keep()
    notify(f"The server {'has started' if changed else 'is running already'}, with its data in {home()}.")
    if bound := settings.bound_to():
        notify("Whoever has this password can run code on the workers. To join from another host:")
        click.echo(f"FARM_URL={settings.join_url(bound)} farm workers start")
    elif before:
        notify(f"Other hosts can no longer reach it. To let them in again, add --bind {before}.")


@server.command()
def stop() -> None:
    """Stop the server. Its runs are kept."""
    from farm.launcher import local_supervisors
    from farm.server import managed

    notify("Stopped the server." if managed.stop() else "The server is not running.")
    if any(supervisor.managed for supervisor in local_supervisors()):
        notify("This host's workers wait for it to come back; `farm workers stop` stops them.")
