"""A measuring process's end of the socket: it takes requests, and turns whatever goes wrong into a failure."""

import gc
import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from farm.measuring.devices import CudaDevice
from farm.measuring.failures import classify
from farm_workers.processes.polling import spin_until_readable
from farm_workers.processes.session import Session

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

    def pause_for_graphs() -> None:
        send({"stalled": False, "lacks_graph": True})
        requests.readline()

    def with_imports(answer: dict[str, Any]) -> dict[str, Any]:
        report = session.take_import_report()
        return answer | {"imports": report} if report else answer

    def exchange(value: object) -> dict[str, Any]:
        send(with_imports({"value": value}))
        return json.loads(requests.readline().decode())

    session = Session(stall, pause_for_graphs)
    session.exchange, session.send_reads = exchange, lambda reads: send({"early_reads": reads})
    while line := requests.readline():
        answer = with_imports(_answer(session, json.loads(line.decode())))
        if session.device:
            session.device.wait_for_scrubbing()  # before any process is asked to time something
        if session.reads and (reads := session.reads.take_new()):
            answer["reads"] = reads
        send(answer)
        if isinstance(session.device, CudaDevice):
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
