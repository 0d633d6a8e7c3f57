"""Memory on the device that a measuring process shares with its sandboxes.

It is an allocation of its own. Sharing a tensor would share all of the allocator's block, and the truth may lie there.
"""

import ctypes
import fcntl
import functools
import mmap
import os
import weakref
from types import SimpleNamespace

import torch

_LAZY_PEER_ACCESS, _OUT_OF_MEMORY = 1, 2


class _IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


class SharedMemory:
    """On a CPU, `descriptor` goes to a sandbox. On a GPU, `handle` does."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.handle, self.descriptor = size, "", None
        if device.type == "cuda":
            address, handle = ctypes.c_uint64(), _IpcHandle()
            _call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
            weakref.finalize(self, _driver().cuMemFree_v2, address)
            _call("cuIpcGetMemHandle", ctypes.byref(handle), address)
            self.handle, self.bytes = bytes(handle).hex(), _on_gpu(address.value, size)
        else:
            self.descriptor = os.memfd_create("farm", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            weakref.finalize(self, os.close, self.descriptor)
            os.ftruncate(self.descriptor, size)
            fcntl.fcntl(self.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
            self.bytes = attach(size, "", self.descriptor)


def attach(size: int, handle: str, descriptor: int | None) -> torch.Tensor:
    """All of it, as bytes."""
    if descriptor is not None:
        return torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8)
    address, opened = ctypes.c_uint64(), _IpcHandle.from_buffer_copy(bytes.fromhex(handle))
    _call("cuIpcOpenMemHandle_v2", ctypes.byref(address), opened, _LAZY_PEER_ACCESS)
    return _on_gpu(address.value, size)


def _on_gpu(address: int, size: int) -> torch.Tensor:
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if error := getattr(_driver(), name)(*arguments):
        raise (torch.OutOfMemoryError if error == _OUT_OF_MEMORY else RuntimeError)(f"{name} gave CUDA error {error}")
