"""Compiles and launches CUDA C++ with no toolkit. NVRTC and cuda-bindings come with torch's CUDA wheels."""

import ctypes
import functools
from typing import Any

import torch

from farm_kernels.replaying.torch_internals import ensure_context


def compile_cubin(source: str, definitions: tuple[str, ...], capability: tuple[int, int]) -> bytes:
    from cuda.bindings import nvrtc

    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        options = [
            "--std=c++17",
            "--gpu-architecture=sm_{}{}".format(*capability),
            *(f"-D{one}" for one in definitions),
        ]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if int(status):
            log = bytearray(*_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"NVRTC failed with {status.name}:\n{log[:-1].decode(errors='replace')}")
        cubin = bytearray(*_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def launch(
    source: str, definitions: tuple[str, ...], name: str, blocks: int, threads: int, argument: ctypes.Structure
) -> None:
    """Launches a kernel that takes one structure, on the current device and stream."""
    from cuda.bindings import driver

    ensure_context()
    function = _function(source, definitions, name, torch.cuda.current_device())
    stream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
    _checked(driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, ctypes.addressof(parameters), 0))


@functools.cache
def _function(source: str, definitions: tuple[str, ...], name: str, device: int) -> Any:
    from cuda.bindings import driver

    cubin = compile_cubin(source, definitions, torch.cuda.get_device_capability(device))
    (module,) = _checked(driver.cuModuleLoadData(cubin))
    (function,) = _checked(driver.cuModuleGetFunction(module, name.encode()))
    return function


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    """Each call returns its status, then its results."""
    if int(returned[0]):
        raise RuntimeError(f"CUDA failed with {returned[0].name}")
    return returned[1:]
