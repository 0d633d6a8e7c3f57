"""A kernel that keeps the stream busy until the host has queued a call.

It is written in PTX, which the driver compiles, so timing needs no other compiler.
"""

import ctypes

import torch

from farm.measuring.compat import torch_internals

# Spins until the host has counted up to `ticket`, and then for `linger` cycles. It ends after `limit` cycles anyway.
PTX = b"""
.version 7.0
.target sm_70
.address_size 64

.visible .entry farm_hold(.param .u64 released, .param .u64 ticket, .param .u64 limit, .param .u64 linger)
{
    .reg .pred %goes_on;
    .reg .u64 %released, %ticket, %limit, %linger, %seen, %now, %end;

    ld.param.u64 %released, [released];
    ld.param.u64 %ticket, [ticket];
    ld.param.u64 %limit, [limit];
    ld.param.u64 %linger, [linger];

    mov.u64 %now, %clock64;
    add.u64 %end, %now, %limit;
WAIT:
    ld.volatile.global.u64 %seen, [%released];
    mov.u64 %now, %clock64;
    setp.lt.u64 %goes_on, %seen, %ticket;
    setp.lt.and.u64 %goes_on, %now, %end, %goes_on;
    @%goes_on bra WAIT;

    add.u64 %end, %now, %linger;
LINGER:
    mov.u64 %now, %clock64;
    setp.lt.u64 %goes_on, %now, %end;
    @%goes_on bra LINGER;
    ret;
}
"""

_CYCLES_PER_S = 2e9  # a slower clock only makes a limit longer


class Hold:
    """For the current device."""

    def __init__(self, driver: ctypes.CDLL) -> None:
        self._driver, self._kernel, module = driver, ctypes.c_void_p(), ctypes.c_void_p()
        self._pinned = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=True)
        self._released = ctypes.c_uint64.from_address(self._pinned.data_ptr())
        self._arguments = [ctypes.c_uint64(value) for value in (self._pinned.data_ptr(), 0, 0, 0)]
        _, self._ticket, self._limit, self._linger = self._arguments
        self._addresses = (ctypes.c_void_p * 4)(*map(ctypes.addressof, self._arguments))
        torch_internals.synchronize()  # which makes the device's context this thread's
        self._require(driver.cuModuleLoadData(ctypes.byref(module), PTX))
        self._require(driver.cuModuleGetFunction(ctypes.byref(self._kernel), module, b"farm_hold"))

    def begin(self, limit_s: float, linger_s: float) -> None:
        """It ends by itself after `limit_s`, so a call that synchronizes cannot deadlock on it."""
        self._ticket.value += 1
        self._limit.value, self._linger.value = int(limit_s * _CYCLES_PER_S), int(linger_s * _CYCLES_PER_S)
        stream = ctypes.c_void_p(torch_internals.current_stream())
        self._require(self._driver.cuLaunchKernel(self._kernel, 1, 1, 1, 1, 1, 1, 0, stream, self._addresses, None))

    def release(self) -> None:
        self._released.value = self._ticket.value

    def _require(self, error: int) -> None:
        if error:
            text = ctypes.c_char_p()
            self._driver.cuGetErrorString(error, ctypes.byref(text))
            raise RuntimeError(f"CUDA error: {(text.value or b'unknown').decode()}, in farm's own kernel")
