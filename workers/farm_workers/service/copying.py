"""Decides whether a group's results are copied from an earlier run. Only a worker knows its own packages and card."""

import functools
from collections.abc import Callable

from farm.ledger import reuse
from farm.ledger.connection import Ledger
from farm.ledger.leases import Lease
from farm.records import Case, Measure, RunRecord, Suite, Variant, case_id
from farm_workers.processes.keys import ProcessKey
from farm_workers.processes.pool import Pool
from farm_workers.service.fingerprints import Fingerprints


class Copier:
    def __init__(
        self,
        ledger: Ledger,
        pool: Pool,
        fingerprints: Fingerprints,
        key_of: Callable[[str, Suite, Variant], ProcessKey],
    ) -> None:
        self._ledger, self._pool, self._fingerprints, self._key_of = ledger, pool, fingerprints, key_of
        self._holds = functools.lru_cache(1024)(self._check)

    def copies(self, lease: Lease, run: RunRecord, index: int) -> dict[Case, reuse.Copy]:
        """For every case of the batch's group, or for none."""
        group = lease.batch.groups[index]
        suite = run.suites[group.suite]
        ids = {case: case_id(suite, group.params, case) for case in group.cases}
        offers = reuse.read_offers(self._ledger, run.id, group.suite, group.params)
        if not offers or any(one not in offers[0] for one in ids.values()):  # the run may have grown
            return {}
        valid = next((number for number, offer in enumerate(offers) if self._is_valid(run.id, suite, offer)), None)
        first_part = lease.number - (group.part.index if group.part else 0)
        chosen = reuse.decide(self._ledger, run.id, first_part, index, valid)
        return {} if chosen is None else {case: offers[chosen][one] for case, one in ids.items()}

    def _is_valid(self, run: str, suite: Suite, offer: reuse.Offer) -> bool:
        """A copy's `source_hash` is that of the sources which it would be measured with now."""
        keys = [self._key_of(run, suite, variant) for variant in suite.every_variant]
        return not any(key.failure for key in keys) and all(
            any(
                self._holds(key, one.fingerprint, suite.measure)
                for key in keys
                if key.variant.source.bundle in (one.source_hash, None)
            )
            for one in {copy.environment for copy in offer.values()}
        )

    def _check(self, key: ProcessKey, fingerprint: str, measure: Measure) -> bool:
        dependencies = reuse.read_dependencies(self._ledger, key.run, [fingerprint]).get(fingerprint, ())
        packages = key.prepared or self._pool.versions
        return fingerprint == self._fingerprints.now(dependencies, key.folder, packages, measure)
