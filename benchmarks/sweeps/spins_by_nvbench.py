"""Times spins.py with nvbench, from the package cuda-bench. Its arguments are nvbench's own."""

import sys

import spins
import torch
from cuda import bench


def measure(state: bench.State) -> None:
    provider = spins.spin.providers[state.get_string("way")].function
    arguments = state.get_int64("us"), None
    provider(*arguments)  # compiles it
    torch.cuda.synchronize()

    def launch(given: bench.Launch) -> None:
        with torch.cuda.stream(torch.cuda.ExternalStream(given.get_stream().addressof())):
            provider(*arguments)

    state.exec(launch, batched=False)


registered = bench.register(measure)
registered.add_string_axis("way", list(spins.spin.providers))
registered.add_int64_axis("us", [10, 100, 1000])
bench.run_all_benchmarks(sys.argv)
