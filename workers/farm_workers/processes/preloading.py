"""What a fork server loads once, so that no measuring process has to."""

import functools
import gc
import importlib
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from farm.adapters.leading_imports import without_collecting
from farm.measuring.compat import triton_hooks

_SWITCH_S = 2e-4  # hashing Triton takes the interpreter's lock a thousand times, and would wait 5 ms for it each time


def for_every_fork() -> None:
    """Triton's part mostly waits for files and a C compiler, so it runs while torch is imported."""
    usual_switch_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_S)
    with without_collecting():
        with ThreadPoolExecutor(2) as meanwhile:
            if _has_gpu():
                importlib.import_module("triton")  # in one thread, since its modules import each other
                meanwhile.submit(triton_hooks.hash_own_files)
                meanwhile.submit(triton_hooks.build_driver_module)
            importlib.import_module("farm_workers.processes.serving")
        if _has_gpu():
            triton_hooks.import_gluon()
    sys.setswitchinterval(usual_switch_s)


def for_a_script(orders: bytes, control: socket.socket) -> None:
    from farm_workers.processes import libraries

    libraries.preload(libraries.Libraries(**json.loads(orders)), control)
    gc.freeze()


@functools.cache
def for_later_forks() -> None:
    """Only after the first, which the whole run is waiting for."""
    from farm.measuring.compat import torch_internals

    if _has_gpu():
        torch_internals.import_for_backward()
        gc.freeze()


def _has_gpu() -> bool:
    return bool(os.environ.get("CUDA_VISIBLE_DEVICES"))
