"""Compiles and launches CUDA C++ with no toolkit. NVRTC and cuda-bindings come with torch's CUDA wheels."""

import ctypes
import functools
from typing import Any, NamedTuple, TypeAlias

import torch

from farm_kernels.replaying.torch_internals import ensure_context

TensorMap: TypeAlias = "ctypes.Array[ctypes.c_uint64]"
TENSOR_MAP = ctypes.c_uint64 * 16
_MOST_OF_SHARED_MEMORY = 200 * 1024
_KEPT_MAPS = 4096  # making one takes longer than a launch


class Layout(NamedTuple):
    """Of a tensor for the copy engine. Its last axis is contiguous, and a box's lines are swizzled up to 128 bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    itemsize: int


def compile_cubin(source: str, definitions: tuple[str, ...], capability: tuple[int, int]) -> bytes:
    from cuda.bindings import nvrtc

    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        options = [
            "--std=c++17",
            "--gpu-architecture=sm_{}{}".format(*capability) + "a" * (capability == (9, 0)),  # its own instructions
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
    source: str,
    definitions: tuple[str, ...],
    name: str,
    blocks: int,
    threads: int,
    argument: ctypes.Structure,
    shared_bytes: int = 0,
) -> None:
    """Launches a kernel that takes one structure, on the current device and stream."""
    from cuda.bindings import driver

    ensure_context()
    function = _function(source, definitions, name, shared_bytes, torch.cuda.current_device())
    stream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
    sizes = blocks, 1, 1, threads, 1, 1, shared_bytes
    _checked(driver.cuLaunchKernel(function, *sizes, stream, ctypes.addressof(parameters), 0))


@functools.lru_cache(_KEPT_MAPS)
def tensor_map(address: int, layout: Layout) -> TensorMap:
    from cuda.bindings import driver

    ensure_context()
    line_bytes = layout.box[-1] * layout.itemsize
    swizzle = f"{line_bytes}B" if line_bytes <= 128 else "NONE"
    (made,) = _checked(
        driver.cuTensorMapEncodeTiled(
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * layout.itemsize}"),
            len(layout.shape),
            address,
            [driver.cuuint64_t(size) for size in layout.shape[::-1]],
            [driver.cuuint64_t(stride * layout.itemsize) for stride in layout.strides[-2::-1]],
            [driver.cuuint32_t(size) for size in layout.box[::-1]],
            [driver.cuuint32_t(1) for _ in layout.box],
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return TENSOR_MAP.from_buffer_copy(TENSOR_MAP.from_address(made.getPtr()))


def clusters_at_once(size: int) -> int:
    """On the current device, of blocks that have a multiprocessor each."""
    return _clusters_at_once(size, torch.cuda.current_device())


@functools.cache
def _clusters_at_once(size: int, device: int) -> int:
    from cuda.bindings import driver

    ensure_context()
    cluster, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
    cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = size, 1, 1
    config.gridDimX, config.gridDimY, config.gridDimZ = size, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = 1, 1, 1
    config.sharedMemBytes, config.attrs, config.numAttrs = _MOST_OF_SHARED_MEMORY, [cluster], 1
    function = _function('extern "C" __global__ void idle() {}', (), "idle", _MOST_OF_SHARED_MEMORY, device)
    return int(*_checked(driver.cuOccupancyMaxActiveClusters(function, config)))


@functools.cache
def _function(source: str, definitions: tuple[str, ...], name: str, shared_bytes: int, device: int) -> Any:
    from cuda.bindings import driver

    cubin = compile_cubin(source, definitions, torch.cuda.get_device_capability(device))
    (module,) = _checked(driver.cuModuleLoadData(cubin))
    (function,) = _checked(driver.cuModuleGetFunction(module, name.encode()))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    _checked(driver.cuFuncSetAttribute(function, limit, shared_bytes))
    return function


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    """Each call returns its status, then its results."""
    if int(returned[0]):
        raise RuntimeError(f"CUDA failed with {returned[0].name}")
    return returned[1:]
