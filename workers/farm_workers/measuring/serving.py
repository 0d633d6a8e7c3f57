"""A measuring process's end of the socket: it takes requests, and turns whatever goes wrong into a failure."""

import gc
import json
import math
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from farm.api import Skip
from farm.errors import BadInput
from farm.loading import user_traceback
from farm_workers.measuring.devices import Device, Gpu, is_out_of_memory
from farm_workers.measuring.polling import spin_until_readable
from farm_workers.measuring.protocol import Failure
from farm_workers.measuring.session import Session

_MAX_DETAIL = 6000
_ENCODER = json.JSONEncoder(default=vars, check_circular=False)


def serve(channel: socket.socket) -> None:
    requests = channel.makefile("rb")

    def send(message: dict[str, Any]) -> None:
        channel.sendall(_ENCODER.encode(message).encode() + b"\n")

    @contextmanager
    def stall(choices: dict[str, str]) -> Iterator[None]:
        send({"stalled": True, "choices": choices})
        try:
            yield
        finally:
            send({"stalled": False})
            requests.readline()

    session = Session(stall)
    while line := requests.readline():
        answer = _answer(session, json.loads(line.decode()))
        if session.device:
            session.device.wait_for_scrubbing()  # before any process is asked to time something
        send(answer)
        if isinstance(session.device, Gpu):
            spin_until_readable(channel)


def _answer(session: Session, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": getattr(session, request.pop("step"))(**request)}
    except BaseException as error:
        failure = classify(error, session.device)
        if _is_missing_from(session.frozen_folder, error):
            headline, newline, rest = failure.detail.partition("\n")
            failure.detail = f"{headline}. If it exists, list it in the matrix's `sources`{newline}{rest}"
    if failure.status == "oom" and session.device:
        gc.collect()  # the traceback held the provider's tensors
        session.device.release_memory(keep_some=False)
    return {"failure": failure}


def _is_missing_from(folder: str | None, error: BaseException) -> bool:
    if not (folder and isinstance(error, FileNotFoundError) and isinstance(error.filename, str | Path)):
        return False
    return Path(error.filename).resolve().is_relative_to(Path(folder).resolve())


def classify(error: BaseException, device: Device | None) -> Failure:
    if isinstance(error, Failure) and error.fatal:
        failure = error
    elif fault := device and device.fault():
        failure = Failure("crashed", f"CUDA fault: {fault}\n{user_traceback(error)}", fatal=True)
    elif isinstance(error, Failure):
        failure = error
    elif isinstance(error, Skip):
        failure = Failure("skipped", str(error) or "skipped, with no reason given")
    elif isinstance(error, BadInput):
        failure = Failure("error", str(error))
    elif isinstance(error, SystemExit):
        failure = Failure("crashed", f"it called exit({error.code!r})\n{user_traceback(error)}", fatal=True)
    else:
        failure = Failure("oom" if is_out_of_memory(error) else "error", user_traceback(error))
    detail = failure.detail.encode(errors="replace").decode()
    if len(detail) > _MAX_DETAIL:
        detail = f"{detail[: _MAX_DETAIL // 2]}\n...\n{detail[-_MAX_DETAIL // 2 :]}"
    finite = failure.rel_error is not None and math.isfinite(failure.rel_error)
    return Failure(failure.status, detail, failure.fatal, failure.rel_error if finite else None)
