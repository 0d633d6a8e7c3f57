"""For `farm doctor`: tries what measuring needs on one device, and prints each finding as a line of JSON.

python -m farm.measuring.checkup [GPU_UUID]
"""

import json
import sys
from collections.abc import Callable

import torch
import triton
import triton.language as tl

from farm.api import Provider
from farm.measuring.checking.call import Call
from farm.measuring.checking.draws import Draw
from farm.measuring.checking.snapshot import Snapshot
from farm.measuring.compat import triton_hooks
from farm.measuring.devices import Device, open_device
from farm.measuring.protocol import Failure
from farm.measuring.tracebacks import user_traceback


@triton.jit
def _write_seven(target_ptr: tl.tensor) -> None:
    tl.store(target_ptr, 7)


def main(uuid: str | None = None) -> None:
    _report(
        "torch", lambda: f"{torch.__version__}, " + (f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA")
    )
    _report("Triton", lambda: triton.__version__)
    _report("compiling ahead", _hooks, "warning")
    opened: list[Device] = []
    if uuid is None or not _report("CUDA", lambda: _open(uuid, opened)):
        return
    (device,) = opened
    _report("Triton kernels", _run_kernel)
    for timer in ("gpu", "graph", "wall"):
        _report(f"{timer} timer", lambda: _try_timer(device, timer), "warning")  # noqa: B023, it is called at once
    _report("copy", lambda: f"{_rate(device, None):,.0f} GB/s", "warning")
    for name, dtype in (("bf16", "bfloat16"), ("TF32", "float32")):
        _report(f"{name} product", lambda: f"{_rate(device, dtype):,.0f} TFLOP/s", "warning")  # noqa: B023


def _report(name: str, attempt: Callable[[], str], when_failing: str = "problem") -> bool:
    try:
        status, detail = "ok", attempt()
    except Exception as error:
        status, detail = when_failing, error.detail if isinstance(error, Failure) else user_traceback(error)
    print("\n" + json.dumps({"name": name, "status": status, "detail": detail.partition("\n")[0]}), flush=True)
    return status == "ok"


def _hooks() -> str:
    if not triton_hooks.intercept_compiling(triton_hooks.Compilation.run):
        raise Failure("error", "this Triton lacks a hook that farm needs, so kernels will compile in line")
    return "Triton has the hooks"


def _open(uuid: str, opened: list[Device]) -> str:
    opened.append(open_device(uuid))
    opened[0].check_health()
    card = torch.cuda.get_device_properties(0)
    return f"sm_{card.major}{card.minor}, {card.multi_processor_count} SMs, {card.total_memory / 2**30:.0f} GiB"


def _run_kernel() -> str:
    target = torch.zeros(1, dtype=torch.int32, device="cuda")
    _write_seven[(1,)](target)
    if target.item() != 7:
        raise Failure("error", "a kernel ran, and did not write what it should")
    return "they compile and run"


def _try_timer(device: Device, timer: str) -> str:
    inputs = (torch.ones(1024, device=device.torch_device),)
    call = Call(Provider("negate", torch.neg), "fwd", None, device.seed)
    call.first(Draw(inputs, Snapshot(), 0))
    taken = device.make_timer(timer, "cold").take(call, 5, 1.0)
    if taken.timer != timer:
        raise Failure("error", "CUPTI gives no records, as under another profiler, so CUDA events will stand in")
    return f"works; a tiny kernel takes {min(taken.samples_us):.1f} µs"


def _rate(device: Device, dtype: str | None) -> float:
    ceiling = device.measure_ceiling(dtype)
    assert ceiling
    return ceiling.rate


if __name__ == "__main__":
    main(*sys.argv[1:])
