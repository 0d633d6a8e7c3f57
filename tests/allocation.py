"""Stops Triton's compiler once it has laid out a kernel's memory, which is a small part of its time."""

from triton._C.libtriton import nvidia
from triton.backends.nvidia.compiler import CUDABackend


class Allocated(Exception):
    def __init__(self, module):
        self.shared_bytes = module.get_int_attr("ttg.shared")
        self.tensor_memory_columns = module.get_int_attr("ttg.tensor_memory_size") or 0


def stop_after_allocation():
    """From now on, compiling raises Allocated in place of lowering to LLVM."""
    make_llir = CUDABackend.make_llir

    def allocate(backend, module, *args):
        def run_passes_so_far(passes, *_):
            passes.run(module, "allocation")
            raise Allocated(module)

        nvidia.passes.ttgpuir.add_to_llvmir = run_passes_so_far
        return make_llir(backend, module, *args)

    CUDABackend.make_llir = allocate
