"""A CUDA C++ kernel, built with torch.utils.cpp_extension at its first call. The .cu file travels with this one."""

import ctypes
import functools
from pathlib import Path

import torch

import farm

FACTOR = 2.5


@functools.cache
def launcher():
    from torch.utils import cpp_extension

    if not torch.cuda.is_available() or cpp_extension.CUDA_HOME is None:
        raise farm.Skip("it needs a GPU and nvcc")
    library = cpp_extension.load("scale", [str(Path(__file__).with_name("scale.cu"))], is_python_module=False)
    pointer, number = ctypes.c_void_p, ctypes.c_int
    launch = ctypes.CDLL(library).scale
    launch.argtypes = pointer, pointer, ctypes.c_int64, ctypes.c_float, number, number, pointer
    return launch


@farm.benchmark
def scale(count: int) -> farm.Inputs:
    x = torch.randn(count)
    return farm.Inputs(x, bytes=2 * x.nbytes)


scale.reference("torch")(lambda x: x * FACTOR)


@scale.provider("cuda")
def cuda(x, blocks=1024, threads=256):
    launch, y = launcher(), torch.empty_like(x)
    # On torch's current stream, or a CUDA graph would leave it out.
    stream = torch.cuda.current_stream().cuda_stream
    if error := launch(x.data_ptr(), y.data_ptr(), x.numel(), FACTOR, blocks, threads, stream):
        raise RuntimeError(f"the launch failed with CUDA error {error}")
    return y
