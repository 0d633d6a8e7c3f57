"""Runs the program, with the recorder in each of its Python processes."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from farm.capture.journal import VARIABLE
from farm.errors import BadInput

_ON_PATH = Path(__file__).parent / "recording" / "on_path"
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_program(command: Sequence[str], journals: Path, steps: tuple[int, int] | None, is_eager: bool) -> int:
    """Returns its exit code, as a shell would give it. It has this process's input and output."""
    environment = os.environ | {
        VARIABLE: json.dumps({"folder": str(journals), "steps": steps}),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_ON_PATH), os.environ.get("PYTHONPATH")])),
        **({"TORCH_COMPILE_DISABLE": "1"} if is_eager else {}),
    }
    try:
        program = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        hint = f"; write `python {command[0]}`" if command[0].endswith(".py") else ""
        raise BadInput(f"cannot run {command[0]}: {error.strerror}{hint}") from None

    def pass_on(number: int, _: object) -> None:
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
            program.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    try:
        code = program.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return code if code >= 0 else 128 - code


def _is_in_foreground() -> bool:
    """Then the terminal sends Ctrl-C to the program too."""
    for stream in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(stream) == os.getpgrp()
    return False
