"""The launch path of every family: decide once for each signature, then only allocate and launch.

A `replayed` function is ordinary code. The second time that it meets a signature, its calls of torch and its launches
are written down as a function with no decisions in it, which takes the later calls.
"""

from farm_kernels.replaying.cache import forget_replays, replayed
from farm_kernels.replaying.differentiating import apply, is_differentiated, is_exporting, once_differentiable
from farm_kernels.replaying.recording import bytes_between, call_by_address, descriptor, is_aligned, launch
from farm_kernels.replaying.signatures import Frozen

__all__ = [
    "Frozen",
    "apply",
    "bytes_between",
    "call_by_address",
    "descriptor",
    "forget_replays",
    "is_aligned",
    "is_differentiated",
    "is_exporting",
    "launch",
    "once_differentiable",
    "replayed",
]
