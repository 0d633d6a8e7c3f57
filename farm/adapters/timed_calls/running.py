"""Runs a script whole, in a measuring process. At each timed call it waits for the worker's word."""

import faulthandler
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import triton.testing

from farm.adapters.autotuning import compiling_side_by_side
from farm.adapters.modules import Location, import_module
from farm.adapters.timed_calls import exiting
from farm.adapters.timed_calls.measuring import CallTimer
from farm.adapters.timed_calls.messages import BESIDE_PLOTS, EXITED, Outcome, Stop, Timing
from farm.adapters.timed_calls.naming import Namer
from farm.adapters.timed_calls.timers import TimedCall, Timers
from farm.measuring.compat.import_hooks import when_imported
from farm.measuring.devices import Device
from farm.measuring.failures import classify
from farm.measuring.protocol import Failure

Exchange = Callable[[Stop | Timing], dict[str, Any]]  # answers the last request, and returns the next

_NO_TIME = 999_999_999.0  # a number that `int` takes, that never wins, and that nobody mistakes for a time
_MARK = "farm_mark"


class ScriptRun:
    def __init__(self, device: Device, exchange: Exchange, unfrozen: Callable[[], list[str]] = list) -> None:
        self._device, self._exchange, self._unfrozen = device, exchange, unfrozen
        self._timer = CallTimer(device, is_scout=False)
        # It marks what the last timed call raised. The exception itself would keep the script's tensors alive.
        self._mark = object()
        self._lacked_a_time = self._skipped_a_call = False

    def run(
        self,
        location: dict[str, Any],
        attribute: str,
        benchmark: str,
        seed: int,
        withheld: list[str],
        takes_nan: bool,
        repeats_calls: bool,
        log: str,
    ) -> Stop:
        """A timed call's error reaches the script, which may expect it, unless its type is `withheld`.

        With `repeats_calls`, a call that has a recorded time is still made once, for what it leaves behind.
        """
        self._repeats_calls = repeats_calls
        where, self._namer, self._withheld = Location(**location), Namer(benchmark), withheld
        _print_to(log)
        if not takes_nan:
            print(f"farm: this script failed when a call that has no time gave it NaN, so those give {_NO_TIME:.0f}")
        if attribute == BESIDE_PLOTS:
            triton.testing.Mark.run = lambda *_, **__: None
        timers = Timers(self._answer, self._timer.outcome_of, where.timed_by, math.nan if takes_nan else _NO_TIME)
        exiting.forget_exit_functions()
        seed_script(self._device, seed)
        self._device.step_aside()
        try:
            with compiling_side_by_side():
                _run_to_end(where, timers)
        except BaseException as error:
            stop = self._ended_by(error)
            return replace(stop, lacked_a_time=self._lacked_a_time, skipped_a_call=self._skipped_a_call)
        finally:
            exiting.run_exit_functions()
            timers.close()
            exiting.finish_files(str(where.folder))
        # A script that catches every error runs to its end after a fault, though none of its later calls is timed.
        fault = self._device.fault()
        return Stop(failure=Failure("crashed", f"CUDA fault outside any timed call: {fault}") if fault else None)

    def _answer(self, call: TimedCall) -> Outcome:
        outcome = self._handle(call)
        self._lacked_a_time |= not outcome.samples_us
        return outcome

    def _handle(self, call: TimedCall) -> Outcome:
        self._mark = object()
        self._timer.wait_for_device()  # what the script launched before is not this call's fault
        request = self._exchange(Stop(self._namer.name(call.frame, call.labels, call.timer, call.cache)))
        if request["step"] == "go_on":
            outcome = Outcome(**request["outcome"])
            if outcome.samples_us and self._repeats_calls:
                call.measure(CallTimer(self._device, is_scout=True))
            elif outcome.samples_us:
                self._skipped_a_call = True
            return outcome
        try:
            timing = call.measure(self._timer)
        except BaseException as error:
            failure = self._classified(error)
            self._exchange(Timing(failure=failure))
            if failure.status == "skipped" or type(error).__name__ in self._withheld:
                return Outcome()
            vars(error)[_MARK] = self._mark
            raise
        self._exchange(replace(timing, unfrozen=self._unfrozen()))
        return timing.outcome

    def _classified(self, error: BaseException) -> Failure:
        stream = torch.cuda.current_stream() if self._device.torch_device.type == "cuda" else None
        failure = classify(error, self._device)
        if stream and not failure.fatal:  # looking for a fault made the default one current
            torch.cuda.set_stream(stream)
        return failure

    def _ended_by(self, error: BaseException) -> Stop:
        if isinstance(error, SystemExit):
            return Stop(failure=Failure("error", f"{EXITED} {error.code!r}"))
        failure = self._classified(error)
        print(failure.detail.partition("\n")[2] or failure.detail, file=sys.stderr)
        return Stop(failure=failure, uncaught=_type_of_marked(error, self._mark))


def seed_script(device: Device, seed: int) -> None:
    """The sizes that it draws name its cases. numpy loads its generator only when that is first used."""
    device.seed(seed)
    when_imported("numpy.random", lambda random: random.seed(seed % 2**32))


def _run_to_end(where: Location, timers: Timers) -> None:
    try:
        import_module(where, as_main=True, decorators=timers.install(where.name))
    except SystemExit as error:
        if error.code:
            raise
    threading._shutdown()  # type: ignore[attr-defined]  # as Python does, it waits for the script's threads


def _type_of_marked(error: BaseException | None, mark: object) -> str | None:
    """Of the error itself, or of one that it stems from."""
    while error is not None and vars(error).get(_MARK) is not mark:
        error = error.__context__
    return None if error is None else type(error).__name__


def _print_to(log: str) -> None:
    """Where it was when it crashed or hung still goes to the worker, for the row."""
    worker = os.dup(2)
    faulthandler.enable(worker, all_threads=False)
    faulthandler.register(signal.SIGUSR2, worker, all_threads=False)
    with Path(log).open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
