"""Lets the CPU play the GPUs of the stand-in NVML. One is broken while a file in BROKEN_GPUS bears its UUID."""

import os
import sys
from pathlib import Path

if "farm_workers.measuring.forkserver" in sys.orig_argv:
    from farm_workers.measuring import devices

    class PlayedGpu(devices.Cpu):
        def __init__(self, uuid):
            super().__init__()
            assert os.environ["CUDA_VISIBLE_DEVICES"] == uuid
            self.marker = Path(os.environ.get("BROKEN_GPUS", "/nonexistent"), uuid)

        def check_health(self):
            if self.marker.exists():
                raise RuntimeError("the GPU has fallen off the bus")

    devices.Gpu = PlayedGpu
