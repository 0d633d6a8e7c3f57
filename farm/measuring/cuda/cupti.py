"""What ran on the GPU, from CUPTI, the library under every NVIDIA profiler.

torch's profiler reads the same records, but starting and stopping it takes longer than a round of samples,
and it leaves out registers and shared memory.
"""

import atexit
import ctypes
import functools
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from farm.measuring.compat import torch_internals
from farm.measuring.cuda.names import CPP_LIBRARY, demangled

_MEMCPY, _MEMSET, _CONCURRENT_KERNEL = _KINDS = 1, 2, 10
_FLUSH_COMPLETE, _FLUSH_FORCED = 0, 1
_BUFFER_BYTES = 2**16
# A small buffer on the card is a little quicker to flush. CUPTI's pool of 250 such holds 500,000 records.
_DEVICE_BUFFER_SIZE, _DEVICE_BUFFER_BYTES = 0, 2**16
_SYSTEM_CLOCK = "_ZNSt6chrono3_V212system_clock3nowEv"  # nanoseconds since 1970, as CUPTI counts by default
_COPIES = {1: "Memcpy HtoD", 2: "Memcpy DtoH", 8: "Memcpy DtoD"}
# The leading fields of cupti_activity.h's records, which later versions only add to.
_KIND = struct.Struct("<I")
_KERNEL = struct.Struct("<6xH8xQQ44xii8xI8xQ")  # registers, start, end, static and dynamic shared, correlation, name
_TRANSFER = struct.Struct("<4xB11xQQ12xI")  # kind of copy, start, end, correlation

_Size = ctypes.c_size_t
_Buffer = ctypes.Array[ctypes.c_uint64]
_REQUEST = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(_Size), ctypes.POINTER(_Size))
_COMPLETE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p, _Size, _Size)


class Record(NamedTuple):
    """A kernel, copy or memset."""

    launch: int  # rises in the order in which the host launched them
    start_ns: int
    end_ns: int
    name: str
    registers: int | None = None
    shared_memory_bytes: int | None = None


_record = functools.partial(tuple.__new__, Record)  # without a call of Python, since a sample has five or more


class ActivityRecorder:
    def __init__(self) -> None:
        self._library = _load_library()
        self._enabled: list[int] = []
        self._usual_buffer_size = _Size(0)
        self._lent: dict[int, _Buffer] = {}
        self._returned: list[tuple[_Buffer, int]] | None = None  # with how far each is filled
        self._callbacks = _REQUEST(self._lend_buffer), _COMPLETE(self._take_buffer_back)
        atexit.register(self.stop)  # CUPTI must not call back into an interpreter that is gone

    @contextmanager
    def recording(self) -> Iterator[list[Record]]:
        """Yields a list that holds, after the block, the finished work in the order it was launched.

        It may begin with earlier work: tracing goes on between blocks, since starting it takes a millisecond.
        It stays empty where CUPTI is missing or another profiler has it.
        """
        library = self._library
        if library and not self._enabled and not torch_internals.is_profiling():
            self._enable(library)
        records: list[Record] = []
        returned = self._returned = []
        try:
            yield records
        finally:
            if library and self._enabled:
                library.cuptiActivityFlushAll(_FLUSH_COMPLETE)  # a forced one stalls the next launch
            self._returned = None
        for buffer, filled in returned:  # not in the callback, whose thread wakes with cold caches
            records += self._read(buffer, filled)
        records.sort()

    def stop(self) -> None:
        """Until the next recording. Tracing adds a few microseconds to each launch."""
        if self._library and self._enabled:
            while self._enabled:
                self._library.cuptiActivityDisable(self._enabled.pop())
            self._library.cuptiActivityFlushAll(_FLUSH_FORCED)
            _buffer_size(self._library.cuptiActivitySetAttribute, self._usual_buffer_size)  # for other profilers

    def _enable(self, library: ctypes.CDLL) -> None:
        if library.cuptiActivityRegisterCallbacks(*self._callbacks):
            return
        # torch's profiler leaves CUPTI counting the CPU's cycles, and not nanoseconds.
        library.cuptiActivityRegisterTimestampCallback(ctypes.CDLL(CPP_LIBRARY)[_SYSTEM_CLOCK])
        _buffer_size(library.cuptiActivityGetAttribute, self._usual_buffer_size)
        _buffer_size(library.cuptiActivitySetAttribute, _Size(_DEVICE_BUFFER_BYTES))
        self._enabled = [kind for kind in _KINDS if not library.cuptiActivityEnable(kind)]

    def _lend_buffer(self, address: ctypes.Array, size: ctypes.Array, most_records: ctypes.Array) -> None:
        buffer = (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _take_buffer_back(self, _context: int, _stream: int, address: int, _size: int, filled: int) -> None:
        buffer, returned = self._lent.pop(address, None), self._returned
        if buffer is not None and returned is not None:
            returned.append((buffer, filled))

    def _read(self, buffer: _Buffer, filled: int) -> Iterator[Record]:
        assert self._library
        address, at = ctypes.addressof(buffer), ctypes.c_uint64()
        arguments = ctypes.c_void_p(address), _Size(filled), ctypes.byref(at)
        next_record, content = self._library.cuptiActivityGetNextRecord, memoryview(buffer)
        name_at = functools.cache(_name_at)  # the launches of a kernel share one string
        while not next_record(*arguments):
            offset = at.value - address
            (kind,) = _KIND.unpack_from(content, offset)
            if kind == _CONCURRENT_KERNEL:
                registers, start, end, static, dynamic, launch, name = _KERNEL.unpack_from(content, offset)
                yield _record((launch, start, end, name_at(name), registers, static + dynamic))
            elif kind in (_MEMCPY, _MEMSET):
                direction, start, end, launch = _TRANSFER.unpack_from(content, offset)
                yield Record(launch, start, end, "Memset" if kind == _MEMSET else _COPIES.get(direction, "Memcpy"))


def _buffer_size(get_or_set: Any, size: _Size) -> None:
    get_or_set(_DEVICE_BUFFER_SIZE, ctypes.byref(_Size(ctypes.sizeof(_Size))), ctypes.byref(size))


def _name_at(address: int) -> str:
    return demangled(ctypes.string_at(address)) if address else ""


def _load_library() -> ctypes.CDLL | None:
    """The copy that torch has loaded, which suits its CUDA. A process can use only one."""
    loaded = re.search(r" (/.*/libcupti[^/\n]*\.so[^/\n]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    try:
        return ctypes.CDLL(loaded[1]) if loaded else None
    except OSError:
        return None
