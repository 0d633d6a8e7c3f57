"""Saves plots as files."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from farm.errors import BadInput
from farm.render.html.plots import Chapter


def encoder(plot_format: str) -> Callable[[str], bytes]:
    if plot_format == "svg":
        return str.encode
    try:
        import vl_convert  # it brings a font, which a bare container lacks
    except ImportError:
        raise BadInput(
            "PNG needs `pip install vl-convert-python` (the extra `png`). --plot-format svg does not."
        ) from None
    return lambda svg: vl_convert.svg_to_png(svg, scale=2)


def save_plots(chapters: Sequence[Chapter], folder: Path, suffix: str, encode: Callable[[str], bytes]) -> int:
    """As BENCHMARK-MODE-METRIC-PARAMETERS, with a number where that repeats. Returns how many."""
    folder.mkdir(parents=True, exist_ok=True)
    taken: Counter[str] = Counter()
    for chapter in chapters:
        for view in chapter.views:
            for plot in view.plots:
                words = re.findall(r"\w+", f"{chapter.section.name} {view.name} {plot.caption}", re.ASCII)
                stem = "-".join(words)[:150].lower()
                taken[stem] += 1
                number = f".{taken[stem]}" if taken[stem] > 1 else ""
                (folder / f"{stem}{number}.{suffix}").write_bytes(encode(plot.svg))
    return taken.total()
