"""While a measuring process waits for a kernel, the card is idle. A scout uses that time to find the next kernels."""

import json
import logging
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import NoneType

from farm.measuring.protocol import Failure, Findings, Loaded
from farm.records import Group, Suite
from farm_workers.processes.handle import MeasuringProcess
from farm_workers.processes.keys import ProcessKey
from farm_workers.processes.pool import Pool
from farm_workers.processes.server_handle import Unhealthy

_STRETCH_S = 0.3  # the measuring process may be ready meanwhile, and has to wait
_PERSISTING_S = 2  # while it finds kernels, it goes on even then: the cores would fall idle before the next stall
_STEP_S = 30  # with its kernels left out, a provider may loop for ever
_MOST_LOSSES = 3
_CODES_REMEMBERED = 8

log = logging.getLogger(__name__)

_Provider = tuple[str, str, str]  # a benchmark, a provider and a mode
_Group = tuple[int, str, int]  # a suite, parameters and a hash of the cases
_Walk = Generator[None, None, int]  # yields while the scout imports a library, and returns how many kernels it found


@dataclass
class _Scouted:
    """What scouts have been through, in one source of one run."""

    variant: str
    groups: set[_Group] = field(default_factory=set)
    undecided: set[_Group] = field(default_factory=set)  # groups to walk again when there are new choices
    choices: dict[str, str] = field(default_factory=dict)
    not_compiling: set[_Provider] = field(default_factory=set)
    compiling: set[_Provider] = field(default_factory=set)
    fatal: set[_Provider] = field(default_factory=set)
    losses: int = 0  # of scouts, other than to a provider
    unfinished: tuple[MeasuringProcess, _Walk] | None = None


class Lookahead:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._by_key: dict[ProcessKey, _Scouted] = {}

    def note_stall(self, key: ProcessKey, suite: Suite, provider: str, mode: str) -> None:
        """A provider that compiled nothing when it was scouted may do so on other inputs."""
        self._scouted(key).compiling.add((suite.attribute, provider, mode))

    def end_paused_scouts(self) -> None:
        """One may hold something that a measuring process is waiting for."""
        for scouted in self._by_key.values():
            if scouted.unfinished:
                scouted.unfinished[0].end()

    def scout(
        self, key: ProcessKey, upcoming: Iterable[tuple[Suite, Group]], choices: dict[str, str]
    ) -> Iterator[bool]:
        """Yields whenever the card is free again: between stretches of groups, and True while the scout imports.

        No failure here reaches a row.
        """
        scouted = self._scouted(key)
        if scouted.unfinished and not scouted.unfinished[0].is_alive:
            scouted.unfinished = None
            scouted.groups.clear()
        if choices != scouted.choices:
            scouted.groups, scouted.undecided, scouted.choices = scouted.groups - scouted.undecided, set(), choices
        groups = (
            (suite, group)
            for suite, group in upcoming
            if key.serves(suite) and suite.measure.compile_ahead and _name(group) not in scouted.groups
        )
        persists_until = time.monotonic() + _PERSISTING_S
        while scouted.losses < _MOST_LOSSES:
            try:
                if not (scouted.unfinished or self._begin_stretch(key, scouted, groups)):
                    return
                if (yield from _finish_stretch(scouted)) and time.monotonic() < persists_until:
                    continue
            except (Failure, Unhealthy) as problem:
                scouted.losses += 1
                cause = problem.detail if isinstance(problem, Failure) else problem
                log.warning("cannot compile ahead for %s: %s", key.variant.source.module, cause)
            yield False

    def _begin_stretch(self, key: ProcessKey, scouted: _Scouted, groups: Iterator[tuple[Suite, Group]]) -> bool:
        """Returns False if there is no need."""
        if not (first := next(groups, None)):
            return False
        scout = self._pool.open(replace(key, is_scout=True), first[0].measure.timeout).process
        if scout.ask("findings", Findings, _STEP_S, choices=scouted.choices).is_far_ahead:
            return False
        scouted.unfinished = scout, self._walk_stretch(scout, scouted, first, groups)
        return True

    def _walk_stretch(
        self,
        scout: MeasuringProcess,
        scouted: _Scouted,
        first: tuple[Suite, Group],
        rest: Iterator[tuple[Suite, Group]],
    ) -> _Walk:
        deadline = time.monotonic() + _STRETCH_S
        ahead: tuple[Suite, Group] | None = first
        try:
            while ahead and not (yield from self._walk_group(scout, scouted, *ahead)):
                ahead = next(rest, None) if time.monotonic() < deadline else None
            return scout.ask("dispatch", int, _STEP_S) if scout.is_alive else 0
        except BaseException:
            scout.end()  # it may still hold memory, or have work on the card
            raise

    def _walk_group(
        self, scout: MeasuringProcess, scouted: _Scouted, suite: Suite, group: Group
    ) -> Generator[None, None, bool]:
        """Returns whether the stretch is over."""
        scouted.groups.add(_name(group))
        skipped = scouted.fatal | (scouted.not_compiling - scouted.compiling)
        own = [case for case in group.cases if case.variant == scouted.variant]
        cases = {case: one for case in own if (one := (suite.attribute, case.provider, case.mode)) not in skipped}
        if not cases:
            return False
        arguments = {"attribute": suite.attribute, "params": json.loads(group.params), "seed": suite.measure.seed}
        try:
            yield from scout.ask_in_turns("load", Loaded, _STEP_S, **arguments)
        except Failure:
            if not scout.is_alive:
                raise
            return False
        has_enough = False
        for case, provider in cases.items():
            has_finished = False
            with suppress(Failure):
                yield from scout.ask_in_turns(
                    "rehearse", NoneType, _STEP_S, provider=case.provider, mode=case.mode, config=case.config
                )
                has_finished = True
            if not scout.is_alive:
                log.info("not compiling ahead for %s %s %s: it fails without its kernels' results", *provider)
                scouted.fatal.add(provider)
                scouted.groups.clear()  # what was found but not compiled went with the scout
                return True
            findings = scout.ask("findings", Findings, _STEP_S)
            has_enough = findings.has_enough
            if findings.lacks_a_choice:
                scouted.undecided.add(_name(group))
            if findings.compiles or has_finished:
                (scouted.compiling if findings.compiles else scouted.not_compiling).add(provider)
        return has_enough

    def _scouted(self, key: ProcessKey) -> _Scouted:
        self._by_key[key] = self._by_key.pop(key, _Scouted(key.variant.name))
        if len(self._by_key) > _CODES_REMEMBERED:
            del self._by_key[next(iter(self._by_key))]
        return self._by_key[key]


def _finish_stretch(scouted: _Scouted) -> Generator[bool, None, int]:
    """If this is abandoned, the next stall goes on with the stretch."""
    while unfinished := scouted.unfinished:
        scouted.unfinished = None  # if it fails
        try:
            next(unfinished[1])
        except StopIteration as end:
            return end.value
        scouted.unfinished = unfinished
        yield True
    return 0


def _name(group: Group) -> _Group:
    return group.suite, group.params, hash(group.cases)  # a part's index recurs in each generation of a search
