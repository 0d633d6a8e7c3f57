"""What every kind of source offers: to the submitter a description, and to a measuring process its groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from farm.measuring.protocol import Checked, Loaded, Rechecked, Round
from farm.parameters import Parameter

if TYPE_CHECKING:
    from farm.measuring.devices import Device


@dataclass(frozen=True)
class Signature:
    parameters: list[Parameter]
    takes_others: bool


@dataclass(frozen=True)
class PlotDescription:
    name: str
    x_names: list[str]
    points: list[list[Any]]
    constants: dict[str, Any]
    lacks_arguments: bool
    looks: dict[str, Any]  # as `RunRecord.plots` holds them
    notice: str | None
    title: str  # the name, before anything is added to tell it from others
    function: str


@dataclass(frozen=True)
class Description:
    summary: str
    parameters: list[Parameter]
    takes_other_parameters: bool
    providers: list[str]
    reference: str | None
    signatures: dict[str, Signature] = field(default_factory=dict)  # of the providers, where they can be read
    plot: PlotDescription | None = None  # where the source itself says which cases to run
    code_hashes: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # by provider that could be tuned
    autotuned: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # the configs of each such kernel


class LoadedGroup(Protocol):
    """One point of a benchmark. A case of it is a provider's name, a mode and a config."""

    def describe(self) -> Loaded: ...
    def rehearse(self, name: str, mode: str, config: str) -> None: ...
    def find_truth(self, mode: str, is_last_try: bool) -> None: ...
    def check(self, name: str, mode: str, config: str, timer: str, cache: str) -> Checked: ...
    def sample(
        self, name: str, mode: str, config: str, count: int, seconds: float, compilations: Callable[[], int]
    ) -> Round: ...
    def recheck(self, name: str, mode: str, config: str, is_timed: bool) -> Rechecked: ...

    def profile(self, name: str, mode: str, config: str, label: str) -> None:
        """Calls a checked case once more, marked for a profiler."""

    def wrap(self, name: str, decorator: Callable[[Any], Any]) -> None:
        """Decorates the user's function that the provider's cases call."""


class Adapter(Protocol):
    """`describe` and `open` run the user's code, so each is called once, in a child process."""

    serves_one_benchmark: bool  # so the next needs another process

    def describe(self) -> dict[str, Description]:
        """The source's benchmarks, by attribute."""

    def open(self, attribute: str, device: "Device", is_scout: bool) -> None:
        """Imports the source, as far as this benchmark needs."""

    def installed_hash(self) -> str | None:
        """Of its code, unless that is frozen."""

    def group(self, attribute: str, params: dict[str, Any], seed: int, providers: Sequence[str] = ()) -> LoadedGroup:
        """`providers` are those that will be checked, as far as that is known."""
