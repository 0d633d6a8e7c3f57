"""Has the graphs of torch.compile that later groups need compiled side by side, each in a scout of its own.

Inductor uses the card as it compiles, so the measuring process waits meanwhile, and the scouts end before it goes on.
"""

import itertools
import json
import logging
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from types import NoneType
from uuid import NAMESPACE_OID, uuid5

from farm.host.claims import claim
from farm.host.cores import claim_core, spare_cores
from farm.measuring.protocol import Failure, Loaded
from farm.records import Case, Group, Suite
from farm_workers.processes.keys import ProcessKey
from farm_workers.processes.pool import Pool
from farm_workers.processes.server_handle import Unhealthy

_GROUPS_FOR_EACH = 4  # scout; on a large farm, other hosts will take most of the groups further ahead
_FEWEST_GROUPS = 4  # that repay the seconds in which a scout starts Inductor
_MOST_SCOUTS = 16  # each holds a group's inputs on the card

log = logging.getLogger(__name__)


@dataclass
class _Known:
    """Of one source of one run."""

    key: ProcessKey
    providers: set[str] = field(default_factory=set)  # that compile graphs
    missed_in: set[tuple[int, str]] = field(default_factory=set)  # points: a suite and parameters
    scouted: set[tuple[int, str]] = field(default_factory=set)
    has_used_idle_cores: bool = False


class GraphScouts:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._known: dict[ProcessKey, _Known] = {}

    def note_miss(self, key: ProcessKey, provider: str | None, upcoming: Iterable[tuple[Suite, Group]]) -> None:
        """The group in hand needs a graph that is not in the cache. No failure here reaches a row."""
        self._known = {other: one for other, one in self._known.items() if other.run == key.run}
        known, (suite, group) = self._known.setdefault(key, _Known(key)), next(iter(upcoming))
        known.providers.add(provider or suite.baseline or "")
        known.missed_in.add((group.suite, group.params))
        if len(known.missed_in) > 1:  # one new shape in a warm run says nothing of the others
            self._compile_ahead(known, upcoming)
        elif spare_cores():
            self._pool.import_inductor(key)

    def use_idle_cores(self, key: ProcessKey, upcoming: Iterable[tuple[Suite, Group]]) -> None:
        """The scout of kernels is importing a library, so the cores have nothing to do, and one miss is enough."""
        if (known := self._known.get(key)) and not known.has_used_idle_cores:
            known.has_used_idle_cores = True
            self._compile_ahead(known, upcoming)

    def _compile_ahead(self, known: _Known, groups: Iterable[tuple[Suite, Group]]) -> None:
        cores = spare_cores()
        most = min(len(cores), _MOST_SCOUTS)
        with ExitStack() as claims:
            held = [claims.enter_context(one) for _ in range(most) if (one := claim_core(cores))]
            if 2 * len(held) < most:  # the rest are compiling other kernels, so this waits for the next miss
                return
            wanted = (one for one in groups if self._take(known, *one, claims))
            waiting = deque(itertools.islice(wanted, _GROUPS_FOR_EACH * len(held)))
            if len(waiting) < _FEWEST_GROUPS:
                return
            while len(held) > len(waiting):
                held.pop().close()
            self._pool.wait_for_inductor(known.key)
            with ThreadPoolExecutor(_MOST_SCOUTS) as threads:
                for scouting in [threads.submit(self._scout, known, waiting) for _ in held]:
                    scouting.result()
        self._pool.wait_for_scrubbing()

    def _take(self, known: _Known, suite: Suite, group: Group, claims: ExitStack) -> bool:
        """Each point once, and not one that another worker of this host has taken."""
        point = group.suite, group.params
        is_new = point not in known.scouted and point not in known.missed_in
        if not (is_new and known.key.serves(suite) and suite.measure.compile_ahead and _cases(known, group)):
            return False
        known.scouted.add(point)
        held = claim(f"graphs-{uuid5(NAMESPACE_OID, repr((known.key.run, known.key.variant.name, point))).hex}")
        return bool(held and claims.enter_context(held))

    def _scout(self, known: _Known, waiting: deque[tuple[Suite, Group]]) -> None:
        try:
            suite, group = waiting.popleft()
            with self._pool.graph_scout(known.key, suite.measure.timeout) as scout:
                while scout.is_alive:
                    timeout, seed, params = suite.measure.timeout, suite.measure.seed, json.loads(group.params)
                    with suppress(Failure):
                        scout.ask("load", Loaded, timeout, attribute=suite.attribute, params=params, seed=seed)
                        for case in _cases(known, group):
                            scout.ask(
                                "rehearse",
                                NoneType,
                                timeout,
                                provider=case.provider,
                                mode=case.mode,
                                config=case.config,
                            )
                    suite, group = waiting.popleft()
        except IndexError:
            pass  # no group is left
        except (Failure, Unhealthy) as problem:
            cause = problem.detail if isinstance(problem, Failure) else problem
            log.warning("cannot compile graphs ahead for %s: %s", known.key.variant.source.module, cause)


def _cases(known: _Known, group: Group) -> list[Case]:
    own = (case for case in group.cases if case.variant == known.key.variant.name)
    return [case for case in own if case.provider in known.providers]
