"""From whatever a step raises to a row's status and detail."""

import math

from farm.api import Skip
from farm.errors import BadInput
from farm.measuring.devices import Device, is_out_of_memory
from farm.measuring.protocol import Failure
from farm.measuring.tracebacks import user_traceback

_MAX_DETAIL = 6000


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
    return Failure(failure.status, detail, failure.fatal, failure.rel_error if finite else None, failure.stage)
