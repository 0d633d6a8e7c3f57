"""Records the buffers that CUPTI fills while the timers sample some calls, for tests that have no GPU.

python tests/stored/cupti/record.py FOLDER
"""

import base64
import ctypes
import gzip
import json
import struct
import sys
from pathlib import Path

import torch
import triton
import triton.language as tl

import farm
from farm.measuring.benchmark_group import BenchmarkGroup
from farm.measuring.cuda import cupti
from farm.measuring.devices import CudaDevice

KERNEL, NAME_OFFSET = 10, 104
recordings = []


@triton.jit
def row_sums(x, out, COLUMNS: tl.constexpr):
    row = tl.program_id(0)
    tl.store(out + row, tl.sum(tl.load(x + row * COLUMNS + tl.arange(0, COLUMNS))))


def one_kernel(x, out):
    return row_sums[(len(x),)](x, out, x.shape[1]) and None


def spins(x, out):
    torch.cuda._sleep(100_000)
    torch.cuda._sleep(100_000)


def copies(x, out):
    x[0].copy_(x[1])
    ctypes.CDLL("libcuda.so.1").cuMemsetD32Async(ctypes.c_uint64(out.data_ptr()), 0, ctypes.c_size_t(len(out)), None)


def waiting_stream(x, out):
    other.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(other):
        torch.cuda._sleep(100_000)
    torch.cuda._sleep(100_000)
    torch.cuda.current_stream().wait_stream(other)


def free_stream(x, out):
    with torch.cuda.stream(other):
        torch.cuda._sleep(10_000)


def nothing(x, out):
    pass


def default_stream(x, out):
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.cuda._sleep(10_000)


def keeping(read):
    def read_and_keep(self, buffer, filled):
        content, address, at = bytes(buffer)[:filled], ctypes.addressof(buffer), ctypes.c_uint64()
        offsets, names = [], {}
        while not self._library.cuptiActivityGetNextRecord(
            ctypes.c_void_p(address), ctypes.c_size_t(filled), ctypes.byref(at)
        ):
            offsets.append(offset := at.value - address)
            if struct.unpack_from("<I", content, offset) == (KERNEL,):
                (name,) = struct.unpack_from("<Q", content, offset + NAME_OFFSET)
                names[offset + NAME_OFFSET] = ctypes.string_at(name).decode()
        recordings[-1].append({"bytes": base64.b64encode(content).decode(), "offsets": offsets, "names": names})
        return read(self, buffer, filled)

    return read_and_keep


def opening(recording):
    return lambda self: (recordings.append([]), recording(self))[1]


def by_events_us(function, *args):
    """Another clock's view of the same call."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(10_000_000)
    start.record()
    function(*args)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3


device = CudaDevice(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
other = torch.cuda.Stream()
cupti.ActivityRecorder._read, cupti.ActivityRecorder.recording = (
    keeping(cupti.ActivityRecorder._read),
    opening(cupti.ActivityRecorder.recording),
)
benchmark = farm.benchmark(lambda: farm.Inputs(torch.randn(4096, 4096), torch.zeros(4096)))
found = {"gpu": torch.cuda.get_device_name(), "cuda": torch.version.cuda, "calls": {}}
x, out = torch.randn(4096, 4096, device="cuda"), torch.zeros(4096, device="cuda")
kernel = row_sums[(4096,)](x, out, 4096)
found["row_sums"] = {"registers": kernel.n_regs, "shared_memory_bytes": kernel.metadata.shared}
calls = [(one, "gpu") for one in (one_kernel, spins, copies, waiting_stream, free_stream, nothing)]
for function, timer in [*calls, (spins, "graph"), (default_stream, "graph")]:
    name = f"{function.__name__} by {timer}"
    benchmark.provider(name)(function)
    group = BenchmarkGroup(benchmark, {}, 0, device)
    group.check(name, "fwd", "{}", timer, "cold")
    events_us = by_events_us(function, x, out)
    recordings.clear()
    try:
        if timer == "gpu":  # the first round finds the length of the hold
            group.sample(name, "fwd", "{}", 5, 1.0, lambda: 0)
            recordings.clear()
        print(name, events_us, group.sample(name, "fwd", "{}", 5, 1.0, lambda: 0).samples_us)
    except Exception as error:
        print(name, repr(error))
    found["calls"][name] = {"events_us": events_us, "recordings": list(recordings)}
Path(sys.argv[1], "buffers.json.gz").write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))
