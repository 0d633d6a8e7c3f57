"""What a measuring process answers. Requests and answers are lines of JSON on a socket of their own.

A request is `{"step": NAME, ...}`, naming a method of `Session`. An answer is `{"value": ...}` or `{"failure": ...}`.
Before it may come `{"stalled": true, "choices": ...}`, which lends the card to the worker and says what autotuners
have chosen, and then `{"stalled": false}`, which waits for an empty line to have the card back.
`{"stalled": false, "lacks_graph": true}` alone waits in the same way, before torch.compile generates code.
An answer may also have `"reads"`: the files and the like that the process has newly read.
"""

from dataclasses import dataclass, field

LAUNCHES_NOTHING = 'it launches nothing on the GPU; timer = "wall" would time the host'
NOT_CAPTURED = "not captured"  # a failure's status that reaches no row: the case goes on with another timer


@dataclass
class Failure(Exception):
    status: str
    detail: str
    fatal: bool = False  # the process cannot go on
    rel_error: float | None = None
    stage: str | None = None  # of a candidate: import, build, check or timing


@dataclass(frozen=True)
class Versions:
    python_version: str
    torch_version: str
    triton_version: str | None
    cuda_version: str | None


@dataclass(frozen=True)
class Loaded:
    reference: str | None
    checked_providers: list[str]
    bytes: dict[str, float]  # by mode
    flops: dict[str, float]
    product_dtype: str | None  # the one that sets the card's matrix rate for these inputs
    tolerances: dict[str, float] = field(default_factory=dict)  # of the providers that have one
    lacks_compile_hooks: bool = False


@dataclass(frozen=True)
class Findings:
    """A scout's."""

    compiles: bool  # a Triton kernel or an extension
    lacks_a_choice: bool  # of an autotuner, without which it could not tell some kernel
    has_enough: bool  # kernels for one dispatch
    is_far_ahead: bool  # of its compilers


@dataclass(frozen=True)
class Ceiling:
    rate: float  # GB/s or TFLOP/s
    l2_bytes: int


@dataclass(frozen=True)
class KernelTime:
    name: str
    time_us: float  # of all its launches in one call
    launches: int
    registers: int | None = None
    shared_memory_bytes: int | None = None


@dataclass(frozen=True)
class Value:
    """What a source works out from its own timing, such as a rate."""

    values: tuple[float | None, float | None, float | None]  # with its low and its high end
    label: str
    calls_us: list[list[float]] = field(default_factory=list)  # the samples of each call, where it times several
    with_launches_us: float | None = None


@dataclass
class Round:
    timer: str
    cache: str
    samples_us: list[float] = field(default_factory=list)  # none if the call launches nothing
    host_us: list[float] = field(default_factory=list)
    kernels: list[KernelTime] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    peak_memory_bytes: int | None = None
    waits_for_gpu: bool = False  # so the host's gaps are in its samples
    card_was_busy: bool = False  # with another process's work
    sandboxes: int = 0  # processes of farm's own on the card, which the measuring process started
    rel_error: float | None = None
    value: Value | None = None


@dataclass(frozen=True)
class Checked:
    checked: bool
    rel_error: float | None
    first_call_s: float
    untimed: str | None = None  # why it cannot be timed here
    own_round: Round | None = None  # where the first call times itself; it may have only a value
    why_unchecked: str | None = None  # though there is a truth
    unfrozen: list[str] = field(default_factory=list)  # files that the process has imported from the working tree


@dataclass(frozen=True)
class Rechecked:
    is_done: bool
    rel_error: float | None
