"""The report as one HTML page."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

import jinja2
from markupsafe import Markup

import farm
from farm.analysis import winners
from farm.analysis.best import contests_of
from farm.analysis.loading import Results
from farm.host.secrets import matrix_without_secrets
from farm.render import best, totals
from farm.render.html import charts, lists, provenance, sheets, vega
from farm.render.html.metric_sheets import metric_sheet
from farm.render.html.packing import packed
from farm.render.html.plots import Chapter
from farm.render.html.total_sheets import total_sheet
from farm.render.html.trends import CASES_IN_A_PART, Trends
from farm.results.reading import ResultFile, distinct
from farm.text import words
from farm.text.escaping import plain

_SCRIPTS = ("common", "tips", "filter", "means", "sheets", "plots", "trends", "page")

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "assets"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: plain(value) if type(value) is str else value,
)
_environment.globals.update(
    CASES_IN_A_PART=CASES_IN_A_PART,
    CHART_HEIGHT=charts.HEIGHT,
    PAGE=sheets.PAGE,
    best=best,
    lists=lists,
    metric_sheet=metric_sheet,
    packed=packed,
    provenance=provenance,
    total_sheet=total_sheet,
    totals=totals,
    version=farm.__version__,
    winners=winners,
    without_secrets=matrix_without_secrets,  # a file of an earlier release has them
    words=words,
)


def render_page(
    files: Sequence[ResultFile],
    results: Results,
    chapters: Sequence[Chapter],
    trends: Trends | None,
    is_latest_only: bool,
) -> str:
    scripts = [vega.script(), "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)]
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    names = dict.fromkeys(file.metadata("name") or file.path.stem for file in files)
    return _environment.get_template("page.html").render(
        title=words.some_of(names),
        gpus=words.some_of(distinct(files, "gpu_name")),
        started=(max if is_latest_only else min)(filter(None, map(provenance.started, files)), default=""),
        files=files,
        trends=trends,
        is_latest_only=is_latest_only,
        chapters=chapters,
        contests=contests_of(files) if any(section.is_tuned for section in results.sections) else [],
        weighted=results.totals,
        notes=results.notes,
        anchors=lists.failure_anchors(results.notes),
        order=results.order,
        style=Markup(_asset("page.css")),
        scripts=list(map(Markup, scripts)),
        script_hashes=Markup(" ".join(f"'sha256-{one}'" for one in hashes)),
    )


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")
