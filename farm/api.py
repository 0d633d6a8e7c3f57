"""What a benchmark's author uses. It needs only the standard library."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

if TYPE_CHECKING:
    import torch

Function = TypeVar("Function", bound=Callable[..., Any])
Compare = Callable[..., object]
Work = float | Mapping[str, float] | None

MODES = ("fwd", "bwd", "fwd_bwd", "inference")
BACKWARD_MODES = ("bwd", "fwd_bwd")


class Skip(Exception):
    """Raise it in a benchmark or a provider to give a `skipped` row, with the reason."""


class Inputs:
    """The arguments that every provider gets, and the work that one call does.

    `bytes` and `flops` are a number for the forward pass, or `{"fwd": ..., "bwd": ...}`.
    `autocast` is a dtype, entered afresh for each forward call.
    """

    def __init__(self, *args: Any, bytes: Work = None, flops: Work = None, autocast: torch.dtype | None = None) -> None:
        self.args = args
        self.bytes = _work_by_mode("bytes", bytes)
        self.flops = _work_by_mode("flops", flops)
        if autocast is True or isinstance(autocast, str):
            raise ValueError(f"autocast must be a dtype such as torch.float16, or None, not {autocast!r}")
        self.autocast = autocast


def _work_by_mode(name: str, work: Work) -> dict[str, float]:
    if work is None:
        return {}
    passes = dict(work) if isinstance(work, Mapping) else {"fwd": work}
    for key, amount in passes.items():
        if key not in ("fwd", "bwd"):
            raise ValueError(f"{name} takes the keys 'fwd' and 'bwd', not {key!r}")
        if not isinstance(amount, numbers.Real) or not 0 <= float(amount) < math.inf:
            raise ValueError(f"{name} must be a number that is not negative, not {amount!r}")
    by_mode = {key: float(amount) for key, amount in passes.items()}
    if "fwd" in by_mode:
        by_mode["inference"] = by_mode["fwd"]
        if "bwd" in by_mode:
            by_mode["fwd_bwd"] = by_mode["fwd"] + by_mode["bwd"]
    return by_mode


def _valid_tolerance(tolerance: float | None) -> float | None:
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise ValueError(f"tolerance must be a number that is not negative, not {tolerance!r}")
    return None if tolerance is None else float(tolerance)


@dataclass(frozen=True)
class Provider:
    name: str
    function: Callable[..., Any]
    prepare: Callable[..., Any] | None = None
    finish: Callable[..., Any] | None = None
    check: bool = True
    tolerance: float | None = None


class Benchmark:
    """A function that makes inputs from parameters, with the providers that compete on them."""

    def __init__(
        self, make_inputs: Callable[..., Inputs], tolerance: float | None = None, compare: Compare | None = None
    ) -> None:
        if compare is not None and not callable(compare):
            raise TypeError(f"compare must be a function of (actual, expected, *inputs), not {compare!r}")
        functools.update_wrapper(self, make_inputs)
        self.make_inputs = make_inputs
        self.tolerance, self.compare = _valid_tolerance(tolerance), compare
        self.providers: dict[str, Provider] = {}
        self.reference_name: str | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Inputs:
        return self.make_inputs(*args, **kwargs)

    def provider(
        self,
        name: str,
        *,
        prepare: Callable[..., Any] | None = None,
        finish: Callable[..., Any] | None = None,
        check: bool = True,
        tolerance: float | None = None,
    ) -> Callable[[Function], Function]:
        """Adds an implementation.

        `prepare(*inputs)` gives its arguments and `finish(output, *inputs)` its output in the reference's form,
        both outside the timing. `check=False` marks a yardstick that computes something else.
        `tolerance` replaces the allowed relative error for this provider alone.
        """
        if not isinstance(name, str) or not name:
            raise TypeError('a provider needs a name, as in @my_benchmark.provider("triton")')
        allowed = _valid_tolerance(tolerance)

        def register(function: Function) -> Function:
            if name in self.providers:
                raise ValueError(f"there is a provider named {name!r} already")
            self.providers[name] = Provider(name, function, prepare, finish, check, allowed)
            return function

        return register

    def reference(
        self, name: str, *, prepare: Callable[..., Any] | None = None, finish: Callable[..., Any] | None = None
    ) -> Callable[[Function], Function]:
        """Adds the provider that the others are checked against."""
        register_provider = self.provider(name, prepare=prepare, finish=finish)

        def register(function: Function) -> Function:
            if self.reference_name is not None:
                raise ValueError(f"{self.reference_name!r} is the reference already; make {name!r} a provider")
            register_provider(function)
            self.reference_name = name
            return function

        return register


@overload
def benchmark(
    make_inputs: Callable[..., Inputs], /, *, tolerance: float | None = None, compare: Compare | None = None
) -> Benchmark: ...
@overload
def benchmark(
    *, tolerance: float | None = None, compare: Compare | None = None
) -> Callable[[Callable[..., Inputs]], Benchmark]: ...
def benchmark(
    make_inputs: Callable[..., Inputs] | None = None,
    /,
    *,
    tolerance: float | None = None,
    compare: Compare | None = None,
) -> Benchmark | Callable[[Callable[..., Inputs]], Benchmark]:
    """Makes a benchmark of a function that returns `Inputs`.

    `tolerance` replaces the allowed relative error. `compare(actual, expected, *inputs)` replaces the check of the
    return value, and rejects it by raising `AssertionError` or returning `False`.
    """
    if make_inputs is None:
        return functools.partial(Benchmark, tolerance=tolerance, compare=compare)
    if not callable(make_inputs):
        raise TypeError("farm.benchmark decorates a function; its options are tolerance=... and compare=...")
    return Benchmark(make_inputs, tolerance, compare)
