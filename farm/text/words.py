"""How cases, counts and numbers are spelled."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from farm.records import STATUSES, UNTUNED, parsed
from farm.text.escaping import plain


def spell_counts(counts: Mapping[str, int]) -> str:
    statuses = dict.fromkeys([*STATUSES, *counts])
    return ", ".join(f"{counts[status]:,} {plain(status)}" for status in statuses if counts.get(status))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Iterable[str], most: int = 3, between: str = ", ") -> str:
    listed = list(names)
    return between.join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def as_argument(file: str) -> str:
    """So that a command does not take it for an option."""
    return f"./{file}" if file.startswith("-") else file


def spell_value(value: Any) -> str:
    return str(value) if type(value) in (str, int, float) else json.dumps(value, ensure_ascii=False)


def spell_point(point: Mapping[str, Any], order: Sequence[str] = ()) -> str:
    return " ".join(f"{name}={spell_value(point[name])}" for name in in_order(point, order))


def spell_config(config: str | None) -> str:
    return "" if config is None or config == UNTUNED else spell_point(parsed(config))


def spell_rival(provider: str, variant: str | None) -> str:
    return f"{provider} ({variant})" if variant else provider


def spell_inputs(row: Mapping[str, Any], order: Sequence[str]) -> str:
    return f"{spell_point(parsed(row['params']), order)} {spell_config(row.get('config'))}".strip()


def spell_case(row: Mapping[str, Any], order: Sequence[str]) -> str:
    rival = spell_rival(row["provider"], row.get("variant"))
    return f"{row['benchmark']} {rival} {row['mode']} {spell_inputs(row, order)}".rstrip()


def in_order(names: Iterable[str], order: Sequence[str]) -> list[str]:
    """Those that `order` knows come first."""
    present = dict.fromkeys(names)
    return [name for name in order if name in present] + [name for name in present if name not in order]


def cause(detail: str | None) -> str:
    return (detail or "").partition("\n")[0][:300]


def figure(value: float) -> str:
    """At least three significant digits."""
    if value < 0:
        return f"-{figure(-value)}"
    if value >= 999.95:
        return f"{value:,.0f}"
    if value >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}" if value >= 1 or not value else f"{value:#.3g}"


def times(ratio: float) -> str:
    return f"{ratio:,.2f}×" if 0.1 <= ratio < 100 else f"{figure(ratio)}×"


def spell_age(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(int(seconds // length), unit)
    return counted(max(0, int(seconds)), "second")
