"""From functions and their inputs to the rows that a worker would give."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from farm.api import Benchmark, Compare, Inputs, Work
from farm.client.in_process.caller_state import preserved_state
from farm.client.in_process.executor import InProcessExecutor, environment_of, opened_device
from farm.errors import unknown
from farm.execution.attempt import Attempt
from farm.execution.group_runner import Finished, GroupRunner
from farm.ledger.submission import current_user, new_run_id
from farm.matrix.parameter_types import ParameterTypes
from farm.matrix.schema import parse_measure, parse_modes
from farm.matrix.text import Place, toml_value
from farm.measuring import warning_texts
from farm.measuring.checking import storages, trees
from farm.records import Case, Group, Measure, RunRecord, Source, Suite, canonical_json
from farm.results.columns import param_columns
from farm.results.parquet import table_of
from farm.results.rows import add_host_warnings, point_rows

_PLACE = Place(Path("farm.measure"), "", has_lines=False)
_one_at_a_time = threading.RLock()  # they would share the generators, and time each other's work
_FIXED_INPUTS = (
    "not checked, because no floating-point input changes the reference's answer, so a constant would pass; pass the "
    "tensors as inputs, and for integers use a benchmark, which draws them anew"
)


def measure(
    providers: Mapping[str, Callable[..., Any]] | Callable[..., Any],
    *inputs: Any,
    reference: str | None = None,
    mode: str | Sequence[str] | None = None,
    baseline: str | None = None,
    tolerance: float | None = None,
    compare: Compare | None = None,
    bytes: Work = None,
    flops: Work = None,
    name: str = "measure",
    params: Mapping[str, Any] | None = None,
    device: str | torch.device | None = None,
    timer: str | None = None,
    cache: str | None = None,
    seed: int | None = None,
    precision: float | None = None,
    min_samples: int | None = None,
    max_samples: int | None = None,
    max_time: float | None = None,
) -> pa.Table:
    """Checks functions against the one named `reference`, and times them. Returns a row for each function and mode.

    Each is called on a copy of `inputs`, on the device that those are on. `mode` is `fwd` by default, or `inference`
    where gradients are off. `name` and `params` only label the rows. The rest mean what they do in a benchmark or a
    matrix. A function that fails gives a row, not an error.
    """
    functions = _named(providers)
    modes = parse_modes(
        toml_value(("fwd" if torch.is_grad_enabled() else "inference") if mode is None else mode, _PLACE),
        _PLACE / "mode",
    )
    given = {"timer": timer, "cache": cache, "seed": seed, "precision": precision, "max_time": max_time}
    given |= {"min_samples": min_samples, "max_samples": max_samples}
    settings = parse_measure(toml_value(given, _PLACE), _PLACE, Measure())
    if settings.timer == "graph":
        raise (_PLACE / "timer").error("a capture that fails spoils its process, so the graph timer needs farm.run")
    for role, chosen in (("reference", reference), ("baseline", baseline)):
        if chosen is not None and not (isinstance(chosen, str) and chosen in functions):
            raise (_PLACE / role).error(unknown("provider", chosen, functions))
    place = _device_of(inputs, device)
    autocast = torch.get_autocast_dtype(place.type) if torch.is_autocast_enabled(place.type) else None
    try:
        labels = toml_value(dict(params or {}), _PLACE / "params")
        Inputs(bytes=bytes, flops=flops)  # which refuses bad amounts
        benchmark = Benchmark(
            lambda: Inputs(*storages.moved(inputs, lambda dtype: dtype), bytes=bytes, flops=flops, autocast=autocast),
            tolerance,
            compare,
        )
        for title, function in functions.items():
            (benchmark.reference if title == reference else benchmark.provider)(title)(function)
        group = Group(0, canonical_json(labels), tuple(Case(title, one) for one in modes for title in functions))
    except (TypeError, ValueError) as error:
        raise _PLACE.error(str(error)) from None
    return _table(
        benchmark,
        inputs,
        Suite(str(name), "", Source(""), settings, baseline=baseline or reference),
        group,
        labels,
        place,
    )


def _table(
    benchmark: Benchmark,
    inputs: tuple[Any, ...],
    suite: Suite,
    group: Group,
    labels: dict[str, Any],
    place: torch.device,
) -> pa.Table:
    types = ParameterTypes()
    types.add(labels)
    run = RunRecord(new_run_id(), suite.benchmark, current_user(), time.time(), "", [], [suite], types.columns(), 0)
    with (
        _one_at_a_time,
        preserved_state(place, inputs),
        opened_device(place) as (device, card),
        closing(InProcessExecutor(benchmark, device)) as executor,
    ):
        events = GroupRunner({"": executor}, card, suite, group).measure([Attempt(None, one) for one in group.cases])
        results = {event.attempt.case: event.result for event in events if isinstance(event, Finished)}
    ordered = [(case, results[case]) for case in group.cases]
    rows = point_rows(run, group, ordered, param_columns(run), {None: environment_of(place)})
    add_host_warnings(rows, set())
    for row in rows:
        row["warnings"] = [_FIXED_INPUTS if one == warning_texts.FIXED_INPUTS else one for one in row["warnings"]]
    return table_of(run, rows)


def _named(providers: Any) -> dict[str, Callable[..., Any]]:
    if callable(providers) and not isinstance(providers, Mapping):
        return {getattr(providers, "__name__", type(providers).__name__): providers}
    if not (isinstance(providers, Mapping) and providers):
        raise _PLACE.error('its first argument is a function, or several by name, as in {"torch": f, "mine": g}')
    for title, function in providers.items():
        if not (isinstance(title, str) and title):
            raise _PLACE.error(f"a function's name must be a string that is not empty, not {title!r}")
        if not callable(function):
            raise _PLACE.error(
                f"{title!r} must be a name for a function, not for a value of type {type(function).__name__}"
            )
    return dict(providers)


def _device_of(inputs: tuple[Any, ...], given: str | torch.device | None) -> torch.device:
    """With no tensor to tell by, the functions most likely use the GPU."""
    found = {tensor.device for tensor in trees.tensors(inputs)}
    try:
        devices = {torch.device(given)} if given is not None else (found - {torch.device("cpu")} or found)
    except (RuntimeError, TypeError) as error:
        raise (_PLACE / "device").error(str(error)) from None
    if len(devices) > 1:
        raise _PLACE.error(f"it measures on one device, and the inputs are on {', '.join(sorted(map(str, devices)))}")
    device = devices.pop() if devices else torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise _PLACE.error(f"it measures on a CPU or a visible NVIDIA GPU, not on {device}")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
