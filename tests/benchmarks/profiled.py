"""On a played GPU, each provider stands for one of the launches in profiling/recorded.csv."""

import json
import os
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

import farm
from farm.measuring.devices import Device
from farm.measuring.protocol import KernelTime
from farm.measuring.timing.timers import WallTimer

KERNELS = json.loads(os.environ.get("PLAYED_KERNELS", "[]"))  # the name and registers of each
launched = []


class PlayedTimer(WallTimer):
    def take(self, *arguments):
        taken = super().take(*arguments)
        name, registers = KERNELS[launched[-1]]
        return replace(taken, kernels=[KernelTime(name, 10.0, 1, registers, 0)])


@contextmanager
def profiling(_, label):
    yield
    with Path(os.environ["PLAYED_REPORT"]).open("a") as report:
        print(label, launched[-1], file=report)


Device.make_timer, Device.profiling = lambda *_: PlayedTimer(None), profiling


@farm.benchmark
def double(n):
    return farm.Inputs(torch.randn(n))


def launch(x, played):
    launched.append(played)
    return 2 * x


double.reference("torch")(lambda x: launch(x, 0))
double.provider("mine")(lambda x, played=1: launch(x, played))
double.provider("wrong")(lambda x: -launch(x, 1))
double.provider("fickle")(lambda x: launch(x, 3 if "PLAYED_REPORT" in os.environ else 1))
double.provider("dies")(lambda x: os._exit(3) if "PLAYED_REPORT" in os.environ else launch(x, 1))
