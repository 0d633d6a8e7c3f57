"""Chooses and draws each section's plots."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from farm.analysis.loading import has_metric
from farm.analysis.metrics import TIME, VALUE, Metric
from farm.analysis.sections import Section
from farm.render.html.bars import draw_bars
from farm.render.html.drawing import Drawing
from farm.render.html.lines import draw_lines
from farm.render.html.looks import Looks, looks_by_benchmark
from farm.render.html.panels import Panel, panels_of
from farm.render.html.roofline import dots_of, draw_roofline

ROOFLINE = "roofline"

_MOST_PANELS = 12  # for one metric of one section
_MOST_PLOTS = 1200  # in all, though each metric of each section gets one


@dataclass(frozen=True)
class Plot:
    caption: str
    svg: str


@dataclass(frozen=True)
class View:
    """One way to look at a section: a metric, or the roofline."""

    metric: Metric | None
    plots: list[Plot]
    unplotted: int = 0

    @property
    def name(self) -> str:
        return self.metric.name if self.metric else ROOFLINE


@dataclass(frozen=True)
class Chapter:
    section: Section
    looks: Looks
    views: list[View] = field(default_factory=list)

    @property
    def decider(self) -> Metric:
        """What says who wins: the time, unless a script's value is shown first."""
        first = self.views[0].metric
        return first if first and first.name == VALUE.name else TIME


def plot_sections(sections: Sequence[Section], metrics: Sequence[Metric]) -> list[Chapter]:
    """A section gets those of the metrics that it has values for, or else the first, whose table shows why not."""
    looks = looks_by_benchmark(sections)
    first = next((metric for metric in metrics if metric is not VALUE), TIME)
    shown = [[one.fitted(metric) for metric in metrics if has_metric(one, metric)] or [first] for one in sections]
    most = min(_MOST_PANELS, max(1, _MOST_PLOTS // sum(map(len, shown))))
    chapters = []
    for section, its_metrics in zip(sections, shown, strict=True):
        chapter = Chapter(section, {rival: looks[section.benchmark][rival] for rival in section.rivals})
        panels = panels_of(section)
        for metric in its_metrics:
            filled = [panel for panel in panels if any(point.finest(metric) for point in panel.points)]
            plots = [_plot(chapter, panel, metric) for panel in _spread(filled, most)]
            chapter.views.append(View(metric, plots, len(filled) - len(plots)))
        if dots := dots_of(section):
            drawing = _drawing(chapter, "", "roofline, TFLOP/s")
            draw_roofline(drawing, section, dots, chapter.looks)
            chapter.views.append(View(None, [Plot("", drawing.svg())]))
        chapters.append(chapter)
    return chapters


def _spread(panels: list[Panel], most: int) -> list[Panel]:
    """Taken evenly from first to last, since the first few would all share a dtype or be small."""
    if len(panels) <= most:
        return panels
    return [panels[index * (len(panels) - 1) // max(1, most - 1)] for index in range(most)]


def _plot(chapter: Chapter, panel: Panel, metric: Metric) -> Plot:
    section = chapter.section
    drawing = _drawing(chapter, panel.caption, section.legend(metric))
    if panel.is_sweep:
        draw_lines(drawing, panel, metric, chapter.looks, section.plot)
    else:
        draw_bars(drawing, section, panel, metric, chapter.looks)
    return Plot(panel.caption, drawing.svg())


def _drawing(chapter: Chapter, caption: str, legend: str) -> Drawing:
    section = chapter.section
    facts = [legend, "best config" * section.is_tuned, section.place.removeprefix("on "), section.constants]
    keys = [
        look._replace(name=f"{look.name} (not checked)") if rival in section.unchecked else look
        for rival, look in chapter.looks.items()
    ]
    return Drawing(" · ".join(filter(None, [section.name, caption])), " · ".join(filter(None, facts)), keys)
