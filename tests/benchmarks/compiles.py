"""Triton kernels for a played GPU: they really compile, for sm_90, and their launches are only logged."""

import builtins
import contextlib
import ctypes
import fcntl
import functools
import itertools
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import farm
from farm.host.cores import claim_core, spare_cores

FOLDER = Path(os.environ["TEST_FOLDER"])
SLOW_WARPS = 1
launches = []
calls = itertools.count()


def log(event, **facts):
    with (FOLDER / "events.log").open("a") as file:
        file.write(
            json.dumps({"event": event, "pid": os.getpid(), "nice": os.nice(0), "at": time.time(), **facts}) + "\n"
        )


def wait_for(kind, count):
    while (FOLDER / "events.log").read_text().count(f'"{kind}"') < count:
        time.sleep(0.05)


class PlayedDriver:
    utils = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 2**18}, load_binary=lambda *_: (1, 1, 32, 0, 1024)
    )

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_benchmarker(self):
        return lambda launch, quantiles: launch() or log("default benchmarker") or [1.0] * len(quantiles)

    def launcher_cls(self, source, metadata):
        def launch(*_):
            launches.append(metadata.name)
            log("launched")
            time.sleep(0.1 if metadata.num_warps == SLOW_WARPS else 0)

        return launch


def on_compiling(*, src, metadata, cache_hit, **_):
    if cache_hit:
        return
    log("compiled", kernel=metadata["hash"], number=src.constants[1,])
    # One of the measuring process's kernels takes until the others are compiled, whatever the machine's speed.
    is_slow = os.nice(0) < 19 and src.constants[1,] == int(os.environ.get("SLOW_NUMBER", -1))
    if is_slow:
        wait_for("compiled", int(os.environ["COMPILED_MEANWHILE"]))
    if "IMPORTED_AFTER" in os.environ:
        wait_for("importing", 1)


triton.runtime.driver.set_active(PlayedDriver())
triton.knobs.compilation.listener = on_compiling


@triton.jit
def kernel(x_ptr, NUMBER: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(NUMBER >= 0, "no negative numbers")
    tl.store(x_ptr + tl.arange(0, BLOCK), NUMBER)


tuned_kernel = triton.autotune([triton.Config({"BLOCK": size}) for size in (2, 4, 8)], ["NUMBER"], cache_results=True)(
    kernel
)


tuned_once_kernel = triton.autotune([triton.Config({"BLOCK": 32}, num_warps=n) for n in (SLOW_WARPS, 2)], [])(kernel)


class Backward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return -x

    @staticmethod
    def backward(ctx, gradient):
        kernel[(1,)](gradient, 1000, 1)
        return -gradient


@farm.benchmark
def negation(number: int) -> farm.Inputs:
    return farm.Inputs(torch.randn(16, requires_grad=True), number)


def logged(name):
    def register(launch):
        @negation.provider(name)
        def provider(x, number):
            log("entered")
            try:
                launch(x, number)
            finally:
                log("left")
            return -x

    return register


negation.reference("torch")(lambda x, number: -x)
negation.provider("backward")(lambda x, number: Backward.apply(x))
logged("plain")(lambda x, number: kernel[(1,)](x, number, 1))
logged("tuned")(lambda x, number: tuned_kernel[(1,)](x, number))
logged("tuned_once")(lambda x, number: tuned_once_kernel[(1,)](x, number))
logged("does_not_compile")(lambda x, number: kernel[(1,)](x, -1, 1))
logged("compiles_late")(lambda x, number: kernel[(1,)](x, 2000 + min(next(calls), 1), 1))


@negation.provider("searched")
def searched(x, number, block=1):
    log("entered", block=block)
    kernel[(1,)](x, number, block)
    return -x


@logged("needs_its_kernel")
def needs_its_kernel(x, number):
    launches.clear()
    kernel[(1,)](x, number, 16)
    if not launches:
        ctypes.string_at(0)


@logged("slow_to_scout")
def slow_to_scout(x, number):
    wait_for("compiled", 1)
    time.sleep(0 if launches else 4)


@functools.cache
def library(number):
    from torch.utils import cpp_extension

    def run_ninja(*args, **kwargs):
        is_due = not list(Path(args[0]).glob("*.so"))
        # The measuring process's first build takes until the others are done, whatever the machine's speed.
        if os.nice(0) < 19:
            wait_for("built", 2)
        build(*args, **kwargs)
        log("built" if is_due else "found built")

    log("loading")
    build = vars(cpp_extension).setdefault("build", cpp_extension._run_ninja_build)
    cpp_extension._run_ninja_build = run_ninja
    source = f'extern "C" int number() {{ return {number}; }}'
    return ctypes.CDLL(cpp_extension.load_inline("same", source, no_implicit_headers=True, is_python_module=False))


@negation.provider("extension")
def extension(x, number):
    return -x if library(number).number() == number else x


@functools.cache
def compiled():
    from torch._inductor import cpu_vec_isa
    from torch._inductor.graph import GraphLowering

    cpu_vec_isa.valid_vec_isa_list = list  # probing builds C++ for seconds, and a product needs none
    generate = GraphLowering.codegen
    GraphLowering.codegen = lambda self: log("generated", parent=os.getppid()) or generate(self)
    return torch.compile(torch.mm, dynamic=False)


@negation.provider("graph")
def graph(x, number):
    is_busy = os.nice(0) < 19 and number <= int(os.environ["CORES_BUSY_UNTIL"])
    with (is_busy and claim_core(spare_cores())) or contextlib.nullcontext():
        return -x * compiled()(torch.ones(1, number), torch.ones(number, 1))[0] / number


@logged("with_a_library")
def with_a_library(x, number):
    """The library calls `on_import`, and so ends only when the test's conditions are met."""
    builtins.on_import = on_import
    import slow_library  # noqa: F401


def on_import():
    log("importing")
    wait_for(*json.loads(os.environ["IMPORTED_AFTER"])["measurer" if launches else "scout"])
    log("imported")


@logged("locks")
def locks(x, number):
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        import sleeps  # noqa: F401


@logged("marks")
def marks(x, number):
    """The measuring process waits for a lock that the system knows nothing of."""
    mark = FOLDER / "mark"
    while launches and mark.exists() and psutil.pid_exists(int(mark.read_text())):
        time.sleep(0.05)
    mark.write_text(str(os.getpid()))
    import sleeps  # noqa: F401

    mark.unlink(missing_ok=True)


logged("prints")(lambda x, number: __import__("prints"))
logged("raises")(lambda x, number: __import__("raises"))
