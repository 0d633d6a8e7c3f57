"""Cases that sleep. Each notes its visit in TEST_FOLDER, and waits while a file there is named `hold`."""

import os
import signal
import time
from pathlib import Path

import psutil

import farm

FOLDER = Path(os.environ.get("TEST_FOLDER", "/nonexistent"))


@farm.benchmark
def nap(case: int, seconds: float = 0.0) -> farm.Inputs:
    import torch  # here, which spares each submit two seconds

    if FOLDER.is_dir():
        with (FOLDER / "visits.log").open("a") as log:
            log.write(f"{case} {os.getpid()}\n")
    return farm.Inputs(torch.tensor([case]), case, seconds)


@nap.provider("sleep")
def sleep(x, case, seconds):
    while (FOLDER / "hold").exists() or (FOLDER / f"hold-{case}").exists():
        time.sleep(0.02)
    if (FOLDER / f"fail-{case}").exists() or (FOLDER / os.environ["CUDA_VISIBLE_DEVICES"]).is_file():
        raise RuntimeError("told to fail")
    time.sleep(seconds)
    return x


@nap.provider("quick")
def quick(x, case, seconds):
    return x


@nap.provider("kills_worker")
def kills_worker(x, case, seconds):
    psutil.Process().parent().parent().send_signal(signal.SIGKILL)
    time.sleep(60)
