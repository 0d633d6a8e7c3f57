"""The winners of tuning as a table, as records, and as Python to paste."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from farm.analysis.best import Contest
from farm.analysis.few_configs import Compromise
from farm.analysis.winners import LEVEL
from farm.records import parsed
from farm.render.exports import Record
from farm.render.screen import Screen
from farm.render.table import Column, Table
from farm.results.columns import grouped_timer
from farm.text.escaping import plain
from farm.text.words import (
    counted,
    figure,
    in_order,
    spell_config,
    spell_counts,
    spell_point,
    spell_rival,
    spell_value,
    times,
)
from farm.tuning.kernels import AUTOTUNED, LAUNCH_OPTIONS

_NO_FINAL, _UNCHECKED = "no final", "not checked"


def by_title(contests: Sequence[Contest]) -> dict[str, list[Contest]]:
    """A table for each provider and mode."""
    tables: dict[str, list[Contest]] = defaultdict(list)
    for contest, place in zip(contests, _places(contests), strict=True):
        row = contest.row
        gpu = row["gpu_model"] or row["gpu_name"]
        words = [row["benchmark"], spell_rival(row["provider"], row["variant"]), row["mode"], gpu and f"on {gpu}"]
        tables[" ".join(filter(None, [*words, place]))].append(contest)
    return tables


def legend_of(contests: Sequence[Contest]) -> list[str]:
    legend = ["gain: the time with the provider's defaults over the winner's time."]
    if any(_NO_FINAL in doubts_of(contest) for contest in contests):
        legend.append(f"{_NO_FINAL}: it has only its first timing, which may have been lucky.")
    return legend


def text_lines(screen: Screen, contests: Sequence[Contest], order: Sequence[str]) -> Iterator[str]:
    for title, some in by_title(contests).items():
        yield from screen.wrap(f"{title}: median µs", "bold")
        yield from _table(screen, some, order)
        yield ""
    for line in legend_of(contests):
        yield from screen.wrap(line, "dim")


def winner_records(contests: Sequence[Contest]) -> Iterator[Record]:
    for contest in (contest for contest in contests if contest.has_winner):
        row = contest.row
        yield {
            **{name: row[name] for name in ("benchmark", "provider", "mode", "variant")},
            **{name: parsed(row[name]) for name in ("params", "config")},
            **{name: row[name] for name in ("median_us", "default_us")},
            "gain": contest.gain,
            **{name: bool(row[name]) for name in ("finalist", "checked")},
            "candidates": contest.counts.total(),
            **{name: row[name] for name in ("gpu_name", "timer", "cache", "run_id", "case_id")},
            "file": contest.file,
        }


def triton_lines(contests: Sequence[Contest], order: Sequence[str]) -> Iterator[str]:
    """A list for each provider, since each has a kernel of its own."""
    providers: dict[tuple[str, str], list[Contest]] = defaultdict(list)
    for contest in contests:
        providers[contest.row["benchmark"], contest.row["provider"]].append(contest)
    for (benchmark, provider), some in providers.items():
        yield plain(f"# {benchmark} {provider}")
        varying = [n for n in ("mode", "variant", "gpu_name") if len({c.row[n] for c in some} - {None}) > 1]
        shapes: dict[str, dict[str, None]] = defaultdict(dict)
        for contest in some:
            row = contest.row
            shape = " ".join(filter(None, [spell_point(parsed(row["params"]), order), *(row[n] for n in varying)]))
            if contest.has_winner:
                shapes[_triton_config(row["config"])][" ".join([shape, *(f"({d})" for d in doubts_of(contest))])] = None
            else:
                yield plain(f"# {shape}: {no_winner(contest)}")
        yield from (f"{config},  # {plain('; '.join(names))}".rstrip() for config, names in shapes.items())


def losses(contests: Sequence[Contest], order: Sequence[str]) -> Iterator[str]:
    """A sentence for each shape that has no winner, or one that the provider's defaults beat."""
    for contest in contests:
        if contest.has_winner and (contest.gain or 1) * (1 + LEVEL) >= 1:
            continue
        row = contest.row
        loss = f"the provider's defaults are {times(1 / contest.gain)} as fast" if contest.gain else no_winner(contest)
        case = f"{row['benchmark']} {spell_rival(row['provider'], row['variant'])} {row['mode']}"
        yield plain(f"{case} {spell_point(parsed(row['params']), order)}".rstrip() + f": {loss}")


def compromise_line(compromise: Compromise, order: Sequence[str]) -> str:
    worst, row = compromise.losses[0]
    title = f"{row['benchmark']} {spell_rival(row['provider'], row['variant'])} {row['mode']}"
    line = f"{title}{f' on {gpu}' if (gpu := row['gpu_name']) else ''}: with {counted(compromise.configs, 'config')}, "
    line += f"{counted(len(compromise.losses), 'shape')} lose {compromise.mean_loss - 1:.1%} to their own winners"
    if worst > 1:
        line += f" as a geometric mean, and {worst - 1:.1%} at worst ({spell_point(parsed(row['params']), order)})"
    if compromise.unserved:
        line += f"; on {compromise.unserved:,} more, none of them was timed"
    return plain(f"{line}.")


def _triton_config(text: str) -> str:
    config = parsed(text)
    constants = ", ".join(
        f"{_literal(k)}: {_literal(v)}" for k, v in config.items() if k not in (AUTOTUNED, *LAUNCH_OPTIONS)
    )
    options = "".join(f", {name}={_literal(config[name])}" for name in LAUNCH_OPTIONS if config.get(name) is not None)
    return f"triton.Config({{{constants}}}{options})"


def _literal(value: object) -> str:
    """In double quotes, where JSON and Python spell it alike."""
    return json.dumps(value) if isinstance(value, str) and value.isascii() else repr(value)


def _table(screen: Screen, contests: list[Contest], order: Sequence[str]) -> Iterator[str]:
    """The config comes last and is never broken, so that it can be copied."""
    points = [parsed(contest.row["params"]) for contest in contests]
    columns = [
        Column(name, [spell_value(point[name]) if name in point else "" for point in points])
        for name in in_order((name for point in points for name in point), order)
    ]
    for heading, name in (("best", "median_us"), ("default", "default_us")):
        spans = (contest.row[name] if contest.has_winner else None for contest in contests)
        columns.append(Column(heading, ["-" if us is None else figure(us) for us in spans]))
    columns.append(Column("gain", [times(contest.gain) if contest.gain else "-" for contest in contests]))
    configs = [spell_config(one.row["config"]) if one.has_winner else no_winner(one) for one in contests]
    styles = ["" if contest.has_winner else "bad" for contest in contests]
    table = Table([*columns, Column("config", configs, styles, is_left_aligned=True)])
    yield from table.heading_lines(screen)
    for line, contest in zip(table.body_lines(screen), contests, strict=True):
        yield line + screen.paint("".join(f" ({doubt})" for doubt in doubts_of(contest)), "doubt")


def _places(contests: Sequence[Contest]) -> list[str]:
    """For each, as much of its setting and origin as tells it from the others."""
    spellings = {"timer": "({} timer)", "cache": "({} cache)", "file": "in {}", "run_id": "run {}"}
    facts = [contest.row | {"file": contest.file, "timer": grouped_timer(contest.row["timer"])} for contest in contests]
    varying = [name for name in spellings if len({one[name] for one in facts} - {None}) > 1]
    if len({(one["file"], one["run_id"]) for one in facts}) == len({one["file"] for one in facts}):
        varying = [name for name in varying if name != "run_id"]
    return [" ".join(spellings[name].format(one[name]) for name in varying if one[name]) for one in facts]


def doubts_of(contest: Contest) -> list[str]:
    lacking = {_NO_FINAL: not contest.row["finalist"], _UNCHECKED: not contest.row["checked"]}
    return [doubt for doubt, applies in lacking.items() if applies and contest.has_winner]


def no_winner(contest: Contest) -> str:
    if contest.sound:
        return "none of the chosen configs was timed here"
    return f"no candidate is ok ({spell_counts(contest.counts)})"
