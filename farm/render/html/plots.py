"""Chooses each section's plots."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from farm.analysis.loading import has_metric
from farm.analysis.metrics import TIME, VALUE, Metric
from farm.analysis.sections import Section
from farm.render.html.bars import bar_chart
from farm.render.html.charts import Chart
from farm.render.html.lines import line_chart
from farm.render.html.looks import Look, Looks, looks_by_benchmark
from farm.render.html.panels import Panel, panels_of
from farm.render.html.roofline import dots_of, roofline_chart

ROOFLINE = "roofline"

_MOST_PANELS = 12  # for one metric of one section
_MOST_PLOTS = 1200  # in all, though each metric of each section gets one


@dataclass(frozen=True)
class Plot:
    caption: str  # tells it from the other plots of its view
    title: str
    subtitle: str
    keys: list[Look]
    chart: Chart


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
    def metrics(self) -> list[Metric]:
        return [view.metric for view in self.views if view.metric]

    @property
    def has_single_plots(self) -> bool:
        return all(len(view.plots) <= 1 for view in self.views)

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
            plots = [_panel_plot(chapter, panel, metric) for panel in _spread(filled, most)]
            chapter.views.append(View(metric, plots, len(filled) - len(plots)))
        if dots := dots_of(section):
            chart = roofline_chart(section, dots, chapter.looks)
            chapter.views.append(View(None, [_plot(chapter, "", "roofline, TFLOP/s", chart)]))
        chapters.append(chapter)
    return chapters


def _spread(panels: list[Panel], most: int) -> list[Panel]:
    """Taken evenly from first to last, since the first few would all share a dtype or be small."""
    if len(panels) <= most:
        return panels
    return [panels[index * (len(panels) - 1) // max(1, most - 1)] for index in range(most)]


def _panel_plot(chapter: Chapter, panel: Panel, metric: Metric) -> Plot:
    section = chapter.section
    if panel.is_sweep:
        chart = line_chart(panel, metric, chapter.looks, section.plot)
    else:
        chart = bar_chart(section, panel, metric, chapter.looks)
    return _plot(chapter, panel.caption, section.legend(metric), chart)


def _plot(chapter: Chapter, caption: str, legend: str, chart: Chart) -> Plot:
    section = chapter.section
    facts = [legend, "best config" * section.is_tuned, section.place.removeprefix("on "), section.constants]
    keys = [
        look._replace(name=f"{look.name} (not checked)") if rival in section.unchecked else look
        for rival, look in chapter.looks.items()
    ]
    title, subtitle = (" · ".join(filter(None, parts)) for parts in ([section.name, caption], facts))
    return Plot(caption, title, subtitle, keys, chart)
