from typing import Any

import click

import farm
from farm.cli import (
    benchmarks,
    best,
    bisect,
    capture,
    collect,
    compare,
    doctor,
    history,
    judge,
    profile,
    report,
    repro,
    run,
    runs,
    server,
    show,
    submit,
    top,
    workers,
)
from farm.errors import ExitCode, FarmError, raising_farm_errors
from farm.text.escaping import plain


class _Farm(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with raising_farm_errors():
                return super().invoke(ctx)
        except FarmError as error:
            click.echo("\n".join(map(plain, f"error: {error}".split("\n"))), err=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(ExitCode.INTERRUPTED)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Farm,
    commands=[
        *(run.run, capture.capture, judge.judge, submit.submit, workers.workers, collect.collect),
        *(show.show, report.report, compare.compare, history.history, bisect.bisect, best.best),
        *(profile.profile, repro.repro, runs.status, top.top, runs.cancel, runs.retry, runs.rm),
        *(benchmarks.list_benchmarks, server.server, doctor.doctor),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(farm.__version__, prog_name="farm")
@click.option("--url", metavar="URL", help="The Redis to use, for any command. Also FARM_URL.")
@click.pass_context
def main(context: click.Context, url: str | None) -> None:
    """Check and time GPU kernels, on as many GPUs as you have.

    Try `farm run layernorm`, or `farm list` to see what is built in.
    """
    context.meta["farm.url"] = url
