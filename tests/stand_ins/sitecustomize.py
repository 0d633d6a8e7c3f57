"""Lets the CPU play the GPUs of the stand-in NVML. One is broken while a file in BROKEN_GPUS bears its UUID."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

if "farm_workers.processes.forkserver" in sys.orig_argv:
    from farm.measuring import devices
    from farm.measuring.protocol import Ceiling

    class PlayedGpu(devices.CpuDevice):
        def __init__(self, uuid):
            self._interpreter = SimpleNamespace(launches=0)  # Triton is not interpreted here
            assert os.environ["CUDA_VISIBLE_DEVICES"] == uuid
            self.marker = Path(os.environ.get("BROKEN_GPUS", "/nonexistent"), uuid)

        def check_health(self):
            if self.marker.exists():
                raise RuntimeError("the GPU has fallen off the bus")

        def measure_ceiling(self, dtype):
            return Ceiling(800 if dtype else 3000, 50 * 2**20)

    devices.CudaDevice = PlayedGpu
    if "COMPILES_KERNELS" not in os.environ:  # loading Triton's compiler would double each fork server's start
        from farm_workers.processes import preloading

        preloading._has_gpu = lambda: False
    if "TRITON_LACKS_HOOK" in os.environ:
        import triton

        del triton.runtime.Autotuner.check_disk_cache

if own_cores := os.environ.get("OWN_CORES"):  # claims are host-wide, so another test could otherwise hold them
    from farm.host import claims, cores

    cores.claim = lambda name: claims.claim(f"{own_cores}-{name}")
