"""Memory on the device that a measuring process shares with its sandboxes, through a file descriptor.

It is an allocation of its own. Sharing a tensor would share all of the allocator's block, and the truth may lie there.
"""

import ctypes
import fcntl
import functools
import mmap
import os
import struct
import weakref

import torch

_PINNED = _BY_DESCRIPTOR = _ON_DEVICE = 1
_READ_WRITE, _OUT_OF_MEMORY = 3, 2
_PAGE = 2**21  # the driver's, on a GPU
_Wide = ctypes.c_uint64  # sizes, addresses, handles and flags


class SharedMemory:
    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size + -size % _PAGE
        self.descriptor = _allocate_on_gpu(self.size, device) if device.type == "cuda" else _allocate_on_host(self.size)
        weakref.finalize(self, os.close, self.descriptor)
        self.bytes = attach(self.descriptor, self.size, device)


def attach(descriptor: int, size: int, device: torch.device) -> torch.Tensor:
    """All of it, as bytes."""
    if device.type == "cuda":
        return torch.as_tensor(_Mapping(descriptor, size, device), device=device)
    return torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8)


class _Mapping:
    """A tensor that is made from it keeps it alive."""

    def __init__(self, descriptor: int, size: int, device: torch.device) -> None:
        handle, address, length = _Wide(), _Wide(), _Wide(size)
        _call("cuMemImportFromShareableHandle", ctypes.byref(handle), _Wide(descriptor), _BY_DESCRIPTOR)
        _call("cuMemAddressReserve", ctypes.byref(address), length, _Wide(), _Wide(), _Wide())
        _call("cuMemMap", address, length, _Wide(), handle, _Wide())
        _call("cuMemRelease", handle)
        weakref.finalize(self, _unmap, address, length)
        _call("cuMemSetAccess", address, length, struct.pack("iii", _ON_DEVICE, device.index, _READ_WRITE), _Wide(1))
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address.value, False),
            "version": 2,
        }


def _allocate_on_host(size: int) -> int:
    descriptor = os.memfd_create("farm", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    return descriptor


def _allocate_on_gpu(size: int, device: torch.device) -> int:
    handle, descriptor = _Wide(), ctypes.c_int()
    properties = struct.pack("iiii16x", _PINNED, _BY_DESCRIPTOR, _ON_DEVICE, device.index)
    _call("cuMemCreate", ctypes.byref(handle), _Wide(size), properties, _Wide())
    _call("cuMemExportToShareableHandle", ctypes.byref(descriptor), handle, _BY_DESCRIPTOR, _Wide())
    _call("cuMemRelease", handle)  # the descriptor holds it
    return descriptor.value


def _unmap(address: _Wide, length: _Wide) -> None:
    driver = _driver()
    driver.cuCtxSynchronize()
    driver.cuMemUnmap(address, length)
    driver.cuMemAddressFree(address, length)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if error := getattr(_driver(), name)(*arguments):
        raise (torch.OutOfMemoryError if error == _OUT_OF_MEMORY else RuntimeError)(f"{name} gave CUDA error {error}")
