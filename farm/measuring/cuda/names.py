"""Kernels' names, as rows hold them."""

import ctypes
import functools

CPP_LIBRARY = "libstdc++.so.6"
LONGEST_NAME = 300


@functools.lru_cache(4096)
def demangled(name: bytes) -> str:
    if name.startswith(b"_Z"):
        demangle = ctypes.CDLL(CPP_LIBRARY)["__cxa_demangle"]
        demangle.restype = ctypes.c_void_p
        if text := demangle(name, None, None, None):
            name = ctypes.string_at(text)
            ctypes.CDLL(None).free(ctypes.c_void_p(text))
    return name.decode(errors="replace")
