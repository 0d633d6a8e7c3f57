"""What the ledger stores. Add fields with defaults; any other change needs a new FORMAT and a migration."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

FORMAT = 1

STATUSES = ("ok", "wrong", "skipped", "untimed", "oom", "error", "crashed", "timeout", "cancelled", "pending")
FAILED = ("wrong", "error", "crashed", "timeout")
RETRIED = (*FAILED, "oom")
TIMERS = ("gpu", "graph", "wall")
CACHES = ("cold", "warm")

canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode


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


class Source(Struct, frozen=True):
    """Where a benchmark's module is: in a bundle, under its folder `root`, or installed."""

    module: str
    bundle: str | None = None
    root: str = ""
    git_commit: str | None = None


class Suite(Struct, frozen=True):
    """What the groups of one `[[bench]]` table on one GPU model have in common."""

    benchmark: str
    attribute: str  # the benchmark's name in its module
    source: Source
    measure: Measure
    gpu_model: str | None = None
    baseline: str | None = None  # None: the reference
    location: str | None = None  # "/path/file.py:name" on the submitter's host, or "module:name"


class Case(Struct, frozen=True, array_like=True):
    provider: str
    mode: str


class Group(Struct, frozen=True, array_like=True):
    suite: int
    params: str  # canonical JSON
    cases: tuple[Case, ...]


class Batch(Struct, frozen=True):
    lane: str
    groups: list[Group]

    def numbered(self) -> Iterator[tuple[Group, list[tuple[int, Case]]]]:
        """Each group with its cases, numbered through the batch. Results are stored under these numbers."""
        first = 0
        for group in self.groups:
            yield group, list(enumerate(group.cases, first))
            first += len(group.cases)


class Run(Struct, frozen=True):
    id: str
    name: str
    user: str
    submitted_at: float
    matrix: str
    overrides: list[str]
    suites: list[Suite]
    param_types: dict[str, Literal["bool", "int", "float", "str", "json"]]
    cases: int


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


class Kernel(Struct, frozen=True, array_like=True):
    name: str
    time_us: float
    launches: int
    registers: int | None = None
    shared_memory_bytes: int | None = None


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
    config, variant = "{}", ""
    identity: list[Any] = [suite.benchmark, params, case.provider, case.mode, config, variant, suite.gpu_model or ""]
    text = "\0".join([*identity, suite.measure.timer, suite.measure.cache])
    return hashlib.sha256(text.encode()).hexdigest()[:16]
