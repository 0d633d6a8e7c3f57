import click

from farm.cli import options
from farm.cli.closing import interrupt_on_signals
from farm.cli.compare import drift_options, threshold_option
from farm.text.escaping import plain

_MOST_CASES = 10


@click.command()
@click.argument("matrix")
@click.argument("good")
@click.argument("bad")
@click.option("--case", "cases", multiple=True, metavar="CASE_ID,…", help="Only these cases. Default: all that differ.")
@click.option("--better", is_flag=True, help="Find the commit that made cases faster, or right again, instead.")
@click.option("--gpu-model", metavar="NAME", help="Only on cards of this model, where the matrix names none.")
@options.gpus
@options.cpus
@options.settings
@threshold_option("2%")
@drift_options
@options.worker_timeout
@options.url
def bisect(
    matrix: str,
    good: str,
    bad: str,
    cases: tuple[str, ...],
    better: bool,
    gpu_model: str | None,
    gpus: str | None,
    cpus: int | None,
    settings: tuple[str, ...],
    threshold: float,
    drift: float | None,
    drift_us: float | None,
    worker_timeout: float,
    url: str | None,
) -> None:
    """Find the first commit that is slower or wrong, and print its hash.

    GOOD and BAD are git revisions, the older first. Commits take turns with GOOD on one card, and several cards try
    several at once. Commits that cannot run are stepped over. The working tree is never touched.

    Exits 0 with a confirmed commit; 4 if none can be confirmed; 2 if BAD is no worse than GOOD (with --better,
    no better).
    """
    from farm.client.bisecting.bisect import Bisection
    from farm.client.bisecting.trials import Trials, short
    from farm.client.comparing import Gate
    from farm.render.bisection import spell_change
    from farm.routing import model_name

    request, model = options.request(matrix, settings, None, (), None, gpus), gpu_model and model_name(gpu_model)
    limits = Gate(threshold, drift, drift_us).limits(of_variants=True)
    case_ids = [one.strip() for text in cases for one in text.split(",") if one.strip()]
    interrupt_on_signals()
    with options.open_client(url) as client:
        trials = Trials(client, request, cpus, worker_timeout)
        trials.gpu_model = model
        culprit = Bisection(trials, limits, better, _say).find(good, bad, case_ids)
        _say(f"The first {'better' if better else 'bad'} commit is {short(culprit.commit)}: {culprit.subject}")
        for change in culprit.changes[:_MOST_CASES]:
            _say(f"  {'without it, ' if better else ''}{spell_change(change)}")
        if not culprit.is_all:
            rest = f"{good} to {short(culprit.commit)}^" if better else f"{short(culprit.commit)} to {bad}"
            _say(f"It accounts for only part of the difference. For the rest, bisect from {rest}.")
        click.echo(culprit.commit)


def _say(message: str) -> None:
    options.notify(plain(message))
