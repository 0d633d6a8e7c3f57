"""Which code a measuring process serves, and under which interpreter."""

from dataclasses import dataclass

from farm.adapters.kinds import adapter_for
from farm.adapters.modules import Location
from farm.records import Suite, Variant
from farm.sources.resolve import location_of
from farm.sources.setups.prepared import Prepared

Interpreter = tuple[str | None, tuple[tuple[str, str], ...]]  # a variant's python and env

OWN_INTERPRETER: Interpreter = None, ()


@dataclass(frozen=True)
class ProcessKey:
    """What a measuring process serves."""

    run: str
    variant: Variant
    folder: str | None  # where its bundle lies on this host
    benchmark: str | None = None  # the attribute, for a source that serves only one
    is_scout: bool = False
    prepared: Prepared | None = None  # for its setup
    failure: str | None = None  # of that

    @classmethod
    def of(
        cls,
        run: str,
        suite: Suite,
        variant: Variant,
        folder: str | None,
        prepared: Prepared | None = None,
        failure: str | None = None,
    ) -> "ProcessKey":
        serves_one = adapter_for(location_of(variant.source, folder)).serves_one_benchmark
        return cls(run, variant, folder, suite.attribute if serves_one else None, False, prepared, failure)

    @property
    def interpreter(self) -> Interpreter:
        return self.prepared.python if self.prepared else self.variant.python, self.variant.env

    @property
    def location(self) -> Location:
        location = location_of(self.variant.source, self.folder)
        return self.prepared.applied_to(location) if self.prepared else location

    @property
    def script(self) -> str | None:
        """Its path, if its libraries may be imported before it starts.

        Variants must start alike. A scout's settings, and the hook on a --timed-by function, must come first.
        """
        given = self.variant.source.invocation
        is_plain = self.interpreter == OWN_INTERPRETER and not (self.variant.name or self.prepared or self.is_scout)
        is_main = self.variant.source.runs_as != "module"
        return given.script if given and is_plain and is_main and not given.timed_by else None

    def serves(self, suite: Suite) -> bool:
        return suite.variant(self.variant.name) == self.variant and self.benchmark in (None, suite.attribute)
