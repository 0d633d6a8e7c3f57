"""Saves plots as files."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from farm.render.html import vega
from farm.render.html.charts import Spec
from farm.render.html.plots import Plot
from farm.text.escaping import plain

_WIDTH = 440
_PADDING = 12
_LETTER = 6.3  # about the width of one, in pixels
_LONGEST_NAME = 60


def save_plots(plots: Iterable[tuple[str, Plot]], folder: Path, suffix: str) -> int:
    """Each under the words of its name and caption, with a number where those repeat. Returns how many."""
    folder.mkdir(parents=True, exist_ok=True)
    taken: Counter[str] = Counter()
    for name, plot in plots:
        stem = "-".join(re.findall(r"\w+", f"{name} {plot.caption}", re.ASCII))[:150].lower()
        taken[stem] += 1
        number = f".{taken[stem]}" if taken[stem] > 1 else ""
        (folder / f"{stem}{number}.{suffix}").write_bytes(vega.picture(_standing_alone(plot), suffix))
    return taken.total()


def _standing_alone(plot: Plot) -> Spec:
    """With the heading, legend and remarks that the page puts around it."""
    spec, keys = plot.chart.spec, plot.keys
    small_print = [line for text in (plot.subtitle, *plot.chart.remarks) for line in _wrapped(text, 76)]
    title = {"text": _wrapped(plot.title, 56), "subtitle": small_print, "subtitleFontSize": 11, "subtitleColor": "#555"}
    names = [plain(key.name) for key in keys]
    ranges = {"name": names, "fill": [key.colour for key in keys], "shape": [key.marker for key in keys]}
    scales = [
        {"name": name, "type": "ordinal", "domain": list(range(len(keys))), "range": values}
        for name, values in ranges.items()
    ]
    widest = _LETTER * min(max(map(len, names)), _LONGEST_NAME)
    legend = {
        **{"fill": "fill", "shape": "shape", "symbolSize": 50, "symbolStrokeWidth": 0, "symbolLimit": 0},
        **{"orient": "bottom", "offset": 8, "labelFontSize": 11, "labelLimit": _LETTER * _LONGEST_NAME},
        **{"direction": "horizontal", "columns": max(1, int((_WIDTH - 60) / (widest + 24)))},
        "encode": {"labels": {"update": {"text": {"scale": "name", "field": "value"}}}},
    }
    return spec | {
        "width": _WIDTH,
        "padding": _PADDING,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "background": "white",
        "title": title | {"anchor": "start", "frame": "bounds", "offset": 10, "limit": _WIDTH - 2 * _PADDING},
        "scales": spec["scales"] + scales,
        "legends": [legend],
    }


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(plain(text), width, max_lines=3)
