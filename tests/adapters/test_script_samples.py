"""How many samples a script's timed call gets."""

import itertools

import pytest
import torch

from farm.adapters.timed_calls.measuring import CallTimer
from farm.measuring.devices import Device
from farm.measuring.protocol import Round


class Scripted(Device):
    """Its timer gives these times in turn."""

    torch_device = torch.device("cpu")

    def __init__(self, times_us):
        self._times_us = itertools.cycle(times_us)

    def make_timer(self, timer, cache):
        return self

    def take(self, call, count, seconds):
        samples = list(itertools.islice(self._times_us, count))
        return Round("gpu", "cold", samples, [1.0] * count, warnings=["in every round"])


@pytest.mark.parametrize(
    ("times_us", "count"),
    [([100.0, 100.4], 10), ([99.3, 99.3, 100.7, 100.7, *[100.0] * 36], 20), ([100.0, 103.0], 40), ([2.0, 2.032], 10)],
)
def test_sampling_stops_once_the_median_is_known(times_us, count):
    taken = CallTimer(Scripted(times_us), is_scout=False).time_function(lambda: None, "cold", None, False).taken
    assert (len(taken.samples_us), len(taken.host_us), taken.warnings) == (count, count, ["in every round"])
