"""The report as one HTML page."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

import jinja2
from markupsafe import Markup

import farm
from farm.analysis import winners
from farm.analysis.loading import Results
from farm.host.secrets import matrix_without_secrets
from farm.render.html import provenance, sheets
from farm.render.html.plots import Chapter
from farm.results.reading import ResultFile, distinct
from farm.text import words
from farm.text.escaping import plain


def render_page(files: Sequence[ResultFile], results: Results, chapters: Sequence[Chapter]) -> str:
    folder = resources.files(__package__)
    template, style, script = ((folder / name).read_text("utf-8") for name in ("page.html", "page.css", "page.js"))
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    names = dict.fromkeys(file.metadata("name") or file.path.stem for file in files)
    return environment.from_string(template).render(
        title=words.some_of(names),
        gpus=words.some_of(distinct(files, "gpu_name")),
        started=min(filter(None, map(provenance.started, files)), default=""),
        files=files,
        chapters=chapters,
        notes=results.notes,
        order=results.order,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=farm.__version__,
        provenance=provenance,
        sheets=sheets,
        winners=winners,
        without_secrets=matrix_without_secrets,  # a file of an earlier release has them
        words=words,
    )
