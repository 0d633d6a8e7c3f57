"""What the plots share: their frame, axes and marks, as parts of a Vega specification.

Users' text is only ever a value in these, never a part of an expression or a field's name.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from farm.render.html.looks import Look
from farm.text.escaping import plain

Spec = dict[str, Any]

INK = "currentColor"  # the page's theme decides; a saved plot is black on white
BAD, GOOD = "#e5484d", "#1a9a6c"
CROSS = "M-1-1L1 1M1-1L-1 1"
MUTED = {"fill": INK, "fillOpacity": 0.7}

HEIGHT = 280
_INSET = 10  # keeps the first and the last marker off the edges
_MOST_SWEPT_TICKS = 24
_TICK_FORMAT = ",.10~g"
_CONFIG = {
    "axis": {
        **dict.fromkeys(("domainColor", "gridColor", "labelColor", "titleColor"), INK),
        **{"domainOpacity": 0.5, "gridOpacity": 0.1, "labelOpacity": 0.7, "labelFontSize": 11, "labelPadding": 5},
        **{"ticks": False, "titleFontWeight": "normal", "titleLimit": 300, "titlePadding": 6},
    }
}


class Tip(NamedTuple):
    """What is shown when the pointer is nearest to that place. With no x or no y, it spans that axis."""

    x: float | None
    y: float | None
    lines: list[str]


@dataclass(frozen=True)
class Chart:
    spec: Spec
    tips: list[Tip]  # in the order in which the arrow keys visit them
    remarks: list[str] = field(default_factory=list)


class Scale(NamedTuple):
    low: float
    high: float
    is_log: bool = False
    ticks: Sequence[float] = ()  # Vega chooses, if there are none

    def share(self, value: float) -> float:
        """0 at the axis's start and 1 at its end."""
        if self.is_log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def value_scale(values: Collection[float], log_span: float) -> Scale:
    """Logarithmic if the values span that factor. Otherwise it starts at zero, so that a small gap looks small."""
    low, high = min(values), max(values)
    if low > 0 and high / low >= log_span:
        return Scale(low / 1.15, high * 1.15, True)
    return Scale(min(low, 0), high * 1.04 if high > 0 else 1)


def sweep_scale(values: Collection[float], is_log: bool | None = None) -> Scale:
    """Unless told, logarithmic if that spaces the swept values more evenly. Where they are few, they are the ticks."""
    ordered = sorted(set(map(float, values)))
    low, middle, high = ordered[0], ordered[len(ordered) // 2], ordered[-1]
    if low == high:
        return Scale(low - (abs(low) or 1), high + (abs(low) or 1), False, ordered)
    ticks = ordered if len(ordered) <= _MOST_SWEPT_TICKS else ()
    linear, log = Scale(low, high, False, ticks), Scale(low, high, True, ticks)
    if low > 0 and is_log is None and high / low >= 4:
        even = len(ordered) // 2 / (len(ordered) - 1)
        return min(linear, log, key=lambda one: abs(one.share(middle) - even))
    return log if low > 0 and is_log else linear


def frame(scales: list[Spec], axes: list[Spec], marks: list[Spec], height: float = HEIGHT) -> Spec:
    """Whoever draws it gives the width."""
    return {
        "height": height,
        "padding": {"left": 2, "top": 10, "right": 6, "bottom": 2},
        "autosize": {"type": "fit", "contains": "padding"},
        "aria": False,
        "config": _CONFIG,
        "scales": scales,
        "axes": axes,
        "marks": marks,
    }


def with_axes(across: Scale, name: str, up: Scale, marks: list[Spec]) -> Spec:
    scales = [
        _scale("x", across, [_INSET, {"signal": f"width - {_INSET}"}]),
        _scale("y", up, [{"signal": "height"}, 0]),
    ]
    common = {"grid": True, "format": _TICK_FORMAT, "labelOverlap": "greedy", "labelSeparation": 5, "tickCount": 5}
    axes = [
        {**common, **_ticks(across), "scale": "x", "orient": "bottom", "title": plain(name)},
        {**common, **_ticks(up), "scale": "y", "orient": "left", "domain": False},
    ]
    return frame(scales, axes, marks)


def mark_of(kind: str, data: str, **channels: Any) -> Spec:
    """A channel is a constant, or else a reference such as `at` gives."""
    encoding = {name: value if isinstance(value, dict) else {"value": value} for name, value in channels.items()}
    return {"type": kind, "from": {"data": data}, "encode": {"update": encoding}}


def mark(kind: str, rows: Iterable[Spec], **channels: Any) -> Spec:
    """With rows of its own."""
    data = [{"name": "rows", "values": list(rows)}]
    return {"type": "group", "data": data, "marks": [mark_of(kind, "rows", **channels)]}


def at(axis: str, name: str = "") -> Spec:
    """The place on that axis of a row's field, which by default has the axis's name."""
    return {"scale": axis, "field": name or axis}


def markers(rows: Iterable[Spec], look: Look, opacity: float = 1) -> Spec:
    return mark("symbol", rows, x=at("x"), y=at("y"), shape=look.marker, size=46, fill=look.colour, opacity=opacity)


def owned(look: Look, marks: Iterable[Spec]) -> list[Spec]:
    """Those that have rows, under a class by which the page highlights a rival."""
    return [one | {"role": f"scope rival rival-{look.number}"} for one in marks if one["data"][0]["values"]]


def _ticks(scale: Scale) -> Spec:
    ticks = scale.ticks or (_round_values(scale) if scale.is_log else ())
    return {"values": ticks, "tickCount": len(ticks)} if ticks else {}


def _round_values(scale: Scale) -> list[float]:
    """On a log axis Vega would label 10, 20, 100 and 200, and leave the lines between them bare."""
    powers = range(math.floor(math.log10(scale.low)), math.ceil(math.log10(scale.high)) + 1)
    digits = (1, 2, 5) if scale.high / scale.low <= 1000 else (1,)
    ticks = [tick for power in powers for digit in digits if scale.low <= (tick := digit * 10.0**power) <= scale.high]
    return ticks if len(ticks) >= 3 else []


def _scale(name: str, scale: Scale, pixels: list[Any]) -> Spec:
    kind = "log" if scale.is_log else "linear"
    return {"name": name, "type": kind, "domain": [scale.low, scale.high], "range": pixels, "zero": False}
