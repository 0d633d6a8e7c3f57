"""Vega, which draws the plots. vl-convert has it, both as a script for the page and to run here."""

import contextlib
from importlib import metadata

import platformdirs
import vl_convert

from farm.host.files import replacing
from farm.render.html.charts import Spec


def script() -> str:
    """Defines `vegaEmbed`. Bundling takes seconds, so it is kept in the user's cache, if that can be written."""
    cached = platformdirs.user_cache_path("farm") / f"vega-{metadata.version('vl-convert-python')}.js"
    with contextlib.suppress(OSError):
        return cached.read_text("utf-8")
    bundle = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        with replacing(cached) as file:
            file.write(bundle.encode())
    return bundle


def picture(spec: Spec, suffix: str) -> bytes:
    svg = vl_convert.vega_to_svg(spec, allowed_base_urls=[])
    return svg.encode() if suffix == "svg" else vl_convert.svg_to_png(svg, scale=2)
