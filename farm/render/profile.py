"""Profiled rows as text, with rivals side by side, and as records."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from farm.analysis.bottlenecks import AMOUNTS, SHARES, STALLS, reading_of, spell_amount
from farm.records import parsed
from farm.render.screen import GAP, Screen
from farm.render.table import Column, Table
from farm.results.columns import Row
from farm.text.words import cause, counted, figure, shortened, spell_config, spell_point, spell_rival

Kernel = Mapping[str, Any]

_LONGEST_NAME = 60
_MOST_KERNELS, _LEAST_SHARE = 5, 0.05  # of a call's time


def profile_lines(screen: Screen, rows: Sequence[Row], order: Sequence[str]) -> Iterator[str]:
    points = defaultdict(list)
    for row in rows:
        points[row["benchmark"], row["mode"], row["params"], row["gpu_name"]].append(row)
    for number, ((benchmark, mode, params, card), rivals) in enumerate(points.items()):
        yield from [""] * bool(number)
        title = f"{benchmark} {mode} {spell_point(parsed(params), order)}".rstrip()
        yield from screen.wrap(f"{title}, on {card}" if card else title, "bold")
        if timed := [row for row in rivals if row["kernels"]]:
            yield from _side_by_side(timed).lines(screen)
        for row in rivals:
            yield from _readings(screen, row)


def profile_records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    names = ("case_id", "benchmark", "provider", "mode", "variant", "status", "detail", "median_us", "gpu_name")
    return [
        {name: row[name] for name in (*names, "warnings")}
        | {"params": parsed(row["params"]), "config": parsed(row["config"] or "{}"), "kernels": with_readings(row)}
        for row in rows
    ]


def with_readings(row: Row) -> list[dict[str, Any]]:
    """Its kernels."""
    return [one | {"reading": one["counters"] and reading_of(one["counters"])} for one in row["kernels"] or ()]


def _longest_first(row: Row) -> list[Kernel]:
    return sorted(row["kernels"] or (), key=lambda one: -one["time_us"])


def _name(row: Row) -> str:
    return f"{spell_rival(row['provider'], row['variant'])} {spell_config(row['config'])}".rstrip()


def _side_by_side(rows: Sequence[Row]) -> Table:
    facts = [_facts(row) for row in rows]
    columns = [Column(_name(row), list(own.values())) for row, own in zip(rows, facts, strict=True)]
    return Table([Column("", list(facts[0]), is_left_aligned=True), *columns], GAP, "bold")


def _facts(row: Row) -> dict[str, str]:
    longest, *_ = kernels = _longest_first(row)
    unknown = defaultdict[str, Any](lambda: None)
    counters = longest["counters"] or unknown
    each_kernels = [one["counters"] or unknown for one in kernels if one["registers"] is not None] or [unknown]
    amounts = {words: [one[key] for one in each_kernels] for key, words in AMOUNTS.items()}
    return {
        "µs": figure(row["median_us"]),
        "launches": f"{sum(one['launches'] for one in row['kernels']):,}",
        **{words: "-" if None in each else spell_amount(sum(each)) for words, each in amounts.items()},
        "its longest kernel, µs": figure(longest["time_us"]),
        **{GAP + words: "-" if counters[key] is None else f"{counters[key]:.0%}" for key, words in SHARES.items()},
        f"{GAP}occupancy limited by": counters["occupancy_limit"] or "-",
        f"{GAP}registers": str(longest["registers"] or "-"),
        f"{GAP}programs": "-" if counters["programs"] is None else f"{counters['programs']:,}",
    }


def _readings(screen: Screen, row: Row) -> Iterator[str]:
    kernels = _longest_first(row)
    total = sum(one["time_us"] for one in kernels)
    shown = [one for one in kernels[:_MOST_KERNELS] if one is kernels[0] or one["time_us"] >= _LEAST_SHARE * total]
    yield ""
    yield from screen.wrap(f"{_name(row)} ({row['case_id']})", "bold")
    if row["status"] != "ok":
        yield from screen.wrap(f"{row['status']}: {cause(row['detail'])}", "bad", GAP)
    for kernel in shown:
        yield from screen.wrap(f"{shortened(kernel['name'], _LONGEST_NAME)}, {figure(kernel['time_us'])} µs", "", GAP)
        if not kernel["counters"]:
            yield from screen.wrap("it has no counters", "dim", 2 * GAP)
            continue
        yield from screen.wrap(reading_of(kernel["counters"]), "", 2 * GAP)
        stalls = [
            f"{STALLS.get(one['reason'], one['reason'])} {one['share']:.0%}" for one in kernel["counters"]["stalls"]
        ]
        yield from screen.wrap(f"its warps wait for {', '.join(stalls)}", "dim", 2 * GAP) if stalls else ()
    if left_out := len(kernels) - len(shown):
        yield from screen.wrap(f"and {counted(left_out, 'shorter kernel')}; see --format json", "dim", GAP)
    for warning in row["warnings"] or ():
        yield from screen.wrap(f"warning: {warning}", "doubt", GAP)
