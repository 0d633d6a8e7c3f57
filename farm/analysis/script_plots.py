"""What is known of a `perf_report` script's plot: its axes, its lines' names, and which way is better."""

import re
from typing import Any

import msgspec

from farm.errors import BadInput

_TIME_UNIT = r"[mµμun]?s(?:ecs?)?|(?:milli|micro|nano)?seconds?|min(?:ute)?s?|hours?"
_STATED = re.compile(r"\b(?:(lower|less|smaller)|higher|more|larger|bigger) (?:is )?better")
_UNCLEAR = re.compile(
    r"\b(?:sav(?:ed|ings?)|reduction|ratio|efficiency|utili[sz]ation|intensity|free|error|flops? */ *b)"
)
_RATE = re.compile(
    rf"(?:/ *|\bper )(?:{_TIME_UNIT}|cycle)\b|\b(?:[kmgtp]?flops|[kmgtp]ops|[kmgt]i?bp?s|[qft]ps"
    r"|bandwidth|throughput|speed(?: ?-?up)?)\b"
)
_TIME = re.compile(r"\b(?:(?:run)?times?|latency|duration)\b")
_COST = re.compile(rf"\b(?:{_TIME_UNIT}|cycles|[kmgt]i?b|(?:kilo|mega|giga)?bytes|mem|memory)\b")


class ScriptPlot(msgspec.Struct, frozen=True):
    """The default stands for a plot of which nothing is known."""

    x_names: tuple[str, ...] = ()
    x_label: str | None = None
    x_log: bool | None = None
    y_log: bool | None = None
    line_names: dict[str, Any] = {}  # by provider


def script_plots(plots: str | dict[str, Any], source: object) -> dict[str, ScriptPlot]:
    """By benchmark, from a file's JSON or a run's dictionaries."""
    try:
        plain = msgspec.json.decode(plots or "{}") if isinstance(plots, str) else plots
        return msgspec.convert(plain, dict[str, ScriptPlot])
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{source}: the metadata farm.plots is damaged: {error}") from None


def is_less_better(label: str) -> bool | None:
    """True for a time or a size, False for a rate, and None where the label does not say."""
    text = re.sub(r"_|['’]s\b", " ", label.lower())
    if stated := _STATED.search(text):
        return bool(stated[1])
    is_rate, is_time = _RATE.search(text), _TIME.search(text)
    if _UNCLEAR.search(text) or (is_rate and is_time):
        return None
    if is_rate:
        return False
    return True if is_time or _COST.search(text) else None
