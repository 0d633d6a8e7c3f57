"""What the ledger stores. Add fields with defaults; any other change needs a new FORMAT and a migration."""

import functools
import hashlib
import json
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

# A run of format 3 may grow, which a worker of format 2 would not notice. Format 4 has priorities, and queues runs
# in lanes. Their records are all the same.
FORMAT, OLDEST_FORMAT = 4, 2

STATUSES = ("ok", "wrong", "skipped", "untimed", "oom", "error", "crashed", "timeout", "cancelled", "pending")
FAILED = ("wrong", "error", "crashed", "timeout")
RETRIED = (*FAILED, "oom")
ENDED = "ended"  # in place of a status: a script ran to its end, so its timed calls have rows and it has none
SCRIPT = "script"  # the provider of a script's own case
UNTUNED = "{}"
TIMERS = ("gpu", "graph", "wall")
CACHES = ("cold", "warm")

CodeHashes = dict[str, list[str]]  # by function

canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode


@functools.lru_cache(2**17)
def parsed(text: str) -> Any:
    """The JSON of `params` or `config`, which many rows share. The result is shared too, so leave it unchanged."""
    return json.loads(text)


class Measure(Struct, frozen=True):
    timer: str = "gpu"
    cache: str = "cold"
    timeout: float = 300.0
    seed: int = 0
    precision: float = 0.005
    min_samples: int = 3
    max_samples: int = 40
    max_time: float = 0.25
    compile_ahead: bool = True
    counters: bool = False


class Invocation(Struct, frozen=True):
    """How a script is run. Its paths are absolute, on the submitter's host."""

    script: str
    directory: str  # the working directory
    arguments: tuple[str, ...] = ()
    timed_by: tuple[str, ...] = ()  # each is "module:function"
    folders: tuple[str, ...] = ()  # that it names, and so may write into without making them


class Setup(Struct, frozen=True):
    """What each host does once, before it can import a source. `python` and `env` are its variant's."""

    requirements: tuple[str, ...] = ()
    build: str | None = None  # a shell command
    python: str | None = None
    env: tuple[tuple[str, str], ...] = ()


class Source(Struct, frozen=True):
    """Where a benchmark's module is: in a bundle, under its folder `root`, or installed."""

    module: str
    bundle: str | None = None
    root: str = ""
    git_commit: str | None = None
    packages: tuple[tuple[str, str], ...] = ()  # that must come from the bundle, each with its folder there
    runs_as: str | None = None  # "contest", "script", or for a script's perf_report plots, "module" or "main"
    repository: str | None = None  # on the submitter's host
    invocation: Invocation | None = None
    plot: str | None = None  # a variant's own attribute for the suite's plot, if it differs; empty if it has none
    setup: Setup | None = None
    left_out: tuple[str, ...] = ()  # the repository's files and folders beside the bundle's, by their paths from that


class Variant(Struct, frozen=True):
    name: str
    source: Source
    python: str | None = None
    env: tuple[tuple[str, str], ...] = ()


class Search(Struct, frozen=True):
    """Its limits hold for each point, and there for each tuned provider and mode."""

    cases: int | None = None
    seconds: float | None = None  # of workers' time
    spaces: str = ""  # JSON, as farm.matrix.spaces reads it


class Suite(Struct, frozen=True):
    """What the groups of one `[[bench]]` table on one GPU model have in common."""

    benchmark: str
    attribute: str  # the benchmark's name in its module
    source: Source
    measure: Measure
    gpu_model: str | None = None
    baseline: str | None = None  # None: the reference
    location: str | None = None  # "/path/file.py:name" on the submitter's host, or "module:name"
    variants: tuple[Variant, ...] = ()
    is_contest: bool = False  # every provider but the baseline is a candidate
    search: Search | None = None
    keeps_profile: bool = False  # ncu's own report, as its results' `output`

    @property
    def is_script(self) -> bool:
        """Its one group runs a script whole, and the batch gains a group for each call that the script times."""
        return self.source.runs_as == SCRIPT

    @property
    def can_be_profiled(self) -> bool:
        """Not a script's calls or plots, whose own code goes round what is timed."""
        return self.is_contest or self.source.runs_as is None

    @property
    def every_variant(self) -> tuple[Variant, ...]:
        """With none declared, there is one without a name."""
        return self.variants or (self.variant(""),)

    def is_candidate(self, case: "Case") -> bool:
        """Candidates are spread over parts, each timed beside the baseline, and the best meet in a final."""
        return case.is_tuned or (self.is_contest and case.provider != self.baseline)

    def variant(self, name: str) -> Variant:
        return next((one for one in self.variants if one.name == name), None) or Variant("", self.source)


class Case(Struct, frozen=True, array_like=True, omit_defaults=True):
    provider: str
    mode: str
    config: str = UNTUNED  # canonical JSON
    variant: str = ""

    @property
    def is_tuned(self) -> bool:
        return self.config != UNTUNED


class Part(Struct, frozen=True, array_like=True):
    """A point with candidates is split into parts. Each is a batch of its own, and their numbers are consecutive.

    So is each generation of a search.
    """

    index: int
    sizes: tuple[int, ...]  # of every part
    has_baseline: bool  # whether the point has, so that each part times it too
    places: tuple[int, ...] = ()  # of its cases in the matrix's order, if they are taken in another
    search: int | None = None  # in a generation after the first: the search's first batch
    earlier: str = ""  # in a search's first batch: JSON of the times that --from gave it


class Call(Struct, frozen=True, array_like=True):
    """What a script's timed call has in place of its suite's."""

    benchmark: str
    timer: str
    cache: str


class Group(Struct, frozen=True, array_like=True, omit_defaults=True):
    suite: int
    params: str  # canonical JSON
    cases: tuple[Case, ...]
    part: Part | None = None
    call: Call | None = None
    weight: float | None = None


class Batch(Struct, frozen=True):
    groups: list[Group]
    target: str = field(name="lane")  # the workers that may take it; see routing

    def numbered(self) -> Iterator[tuple[Group, list[tuple[int, Case]]]]:
        """Each group with its cases, numbered through the batch. Results are stored under these numbers."""
        first = 0
        for group in self.groups:
            yield group, list(enumerate(group.cases, first))
            first += len(group.cases)


class Leader(Struct, frozen=True, array_like=True):
    """A search's best candidate so far, of one provider and mode."""

    case: Case
    median_us: float
    tried: int


class SearchState(Struct, frozen=True, array_like=True):
    suite: int
    params: str
    generations: tuple[tuple[int, int], ...]  # each one's first batch, and how many it has
    leaders: tuple[Leader, ...]

    @property
    def batches(self) -> list[int]:
        return [first + index for first, count in self.generations for index in range(count)]


class RunRecord(Struct, frozen=True):
    id: str
    name: str
    user: str
    submitted_at: float
    matrix: str
    overrides: list[str]
    suites: list[Suite]
    param_types: dict[str, Literal["bool", "int", "float", "str", "json"]]
    cases: int
    plots: dict[str, dict[str, Any]] = {}  # by benchmark: how a perf_report script would draw it
    has_offers: bool = False  # of earlier results, for --reuse
    dependencies: dict[str, list[str]] = {}  # by fingerprint; filled in only when the run is read with its rows
    batches: int = 0
    calls: dict[int, int] = {}  # by a script's batch: how many timed calls it had when this was read
    searches: dict[int, SearchState] = {}  # by first batch, from the second generation on
    code_hashes: dict[str, dict[str, CodeHashes]] = {}  # by benchmark and tuned provider

    def batches_of_point(self, batch: int, part: Part) -> list[int]:
        """All that hold the point which this part is of."""
        first = batch - part.index
        search = self.searches.get(first if part.search is None else part.search)
        return search.batches if search else list(range(first, first + len(part.sizes)))

    def suite_of(self, group: Group) -> Suite:
        suite, call = self.suites[group.suite], group.call
        if call is None:
            return suite
        measure = replace(suite.measure, timer=call.timer, cache=call.cache)
        return replace(suite, benchmark=call.benchmark, measure=measure)


class Environment(Struct, frozen=True):
    """Where a result was measured. Many results share one."""

    host: str
    worker: str
    farm_version: str
    gpu_name: str | None = None
    gpu_uuid: str | None = None
    driver_version: str | None = None
    python_version: str | None = None
    torch_version: str | None = None
    triton_version: str | None = None
    cuda_version: str | None = None
    source_hash: str | None = None
    fingerprint: str | None = None  # of everything here that could change the result, if that is known
    installed: tuple[str, ...] | None = None  # for its `requirements`, over the worker's own packages


class Stall(Struct, frozen=True):
    reason: str  # in Nsight Compute's words
    share: float  # of the cycles of the kernel's warps


class Counters(Struct, frozen=True):
    """Of one kernel's launches in one call. docs/profiling.md explains each."""

    memory_share: float | None = None
    dram_share: float | None = None
    compute_share: float | None = None
    occupancy: float | None = None
    theoretical_occupancy: float | None = None
    occupancy_limit: str | None = None
    programs: int | None = None
    multiprocessors: int | None = None
    l1_hit_rate: float | None = None
    l2_hit_rate: float | None = None
    dram_bytes: int | None = None
    coalescing: float | None = None
    spill_bytes: int | None = None
    bank_conflicts: int | None = None
    bank_conflict_share: float | None = None
    stalls: tuple[Stall, ...] = ()


class Kernel(Struct, frozen=True, array_like=True):
    name: str
    time_us: float
    launches: int
    registers: int | None = None
    shared_memory_bytes: int | None = None
    counters: Counters | None = None


class Result(Struct, frozen=True, omit_defaults=True):
    status: str
    environment: str | None = None  # its key among the run's environments
    detail: str | None = None
    is_reference: bool = False
    checked: bool = False
    rel_error: float | None = None
    samples_us: tuple[float, ...] = ()
    host_us: float | None = None
    timer: str | None = None
    cache: str | None = None
    bytes: float | None = None
    flops: float | None = None
    peak_memory_bytes: int | None = None
    compile_s: float | None = None
    kernels: tuple[Kernel, ...] = ()
    warnings: tuple[str, ...] = ()
    sm_clock_mhz: int | None = None
    attempts: int = 1
    started_at: float | None = None
    card_gbps: float | None = None
    card_tflops: float | None = None
    baseline_us: float | None = None  # of a tuned case: the baseline, as it was timed beside it
    default_us: float | None = None
    final_at: float | None = None  # tells the finalists of one final from those of an earlier one
    values: tuple[float | None, float | None, float | None] | None = None  # what a script's function returned
    value_label: str | None = None
    tolerance: float | None = None  # the benchmark's or the provider's, in place of the usual allowance
    throttled: bool | None = None
    waits_for_gpu: bool | None = None
    loses_with_host: bool | None = None
    reused_from: str | None = None  # the run that measured it
    reference: str | None = None  # that it is to be checked against, whether or not it was
    unfrozen: tuple[str, ...] = ()  # files that it took from the repository's working tree, or missed in its bundle
    stage: str | None = None  # in which a contest's candidate failed
    with_launches_us: float | None = None  # by Triton's own do_bench, where the host may be the slower side
    calls_us: tuple[tuple[float, ...], ...] = ()  # the samples of each call, where a script's row times several
    returned: str | None = None  # by a --timed-by function, to give the script when it runs again
    output: str | None = None  # a bundle: what a script printed and wrote, or ncu's report
    worker_s: float | None = None  # of a search's case: its worker's time since the result before


class Worker(Struct, frozen=True):
    id: str  # outlives a restart of the process
    name: str
    host: str
    pid: int
    device: str  # a GPU's UUID, or "cpu"
    gpu_name: str | None
    state: str  # starting, idle, busy, blocked or unhealthy
    note: str | None = None  # why it is blocked or unhealthy
    run: str | None = None
    format: int = FORMAT


def case_id(suite: Suite, params: str, case: Case) -> str:
    """The same in every run and release, whatever the code."""
    identity = [suite.benchmark, params, case.provider, case.mode, case.config, case.variant, suite.gpu_model or ""]
    text = "\0".join([*identity, suite.measure.timer, suite.measure.cache])
    return hashlib.sha256(text.encode()).hexdigest()[:16]
