"""Stops Triton's compiler once it has laid out a kernel's memory, which is a small part of its time."""

from contextlib import contextmanager
from unittest import mock

import triton.compiler
from triton._C.libtriton import nvidia
from triton.backends.nvidia.compiler import CUDABackend


class Allocated(Exception):
    def __init__(self, module):
        self.shared_bytes = module.get_int_attr("ttg.shared")
        self.tensor_memory_columns = module.get_int_attr("ttg.tensor_memory_size") or 0


@contextmanager
def stopping_after_allocation():
    """Inside, compiling raises Allocated in place of lowering to LLVM."""
    make_llir = CUDABackend.make_llir

    def allocate(backend, module, *args):
        def run_passes_so_far(passes, *_):
            passes.run(module, "allocation")
            raise Allocated(module)

        with mock.patch.object(nvidia.passes.ttgpuir, "add_to_llvmir", run_passes_so_far):
            return make_llir(backend, module, *args)

    with mock.patch.object(CUDABackend, "make_llir", allocate):
        yield


def compile_once_each():
    """Triton caches only what it has finished, so it would lay out a kernel again at every launch."""
    compile_anew, stopped = triton.compiler.compile, {}

    def compile_once(source, target, options):
        key = source.hash(), target, repr(options)
        if key not in stopped:
            try:
                return compile_anew(source, target=target, options=options)
            except Allocated as stop:
                stopped[key] = stop
        raise stopped[key]

    triton.compiler.compile = compile_once
