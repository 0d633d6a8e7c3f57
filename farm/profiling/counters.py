"""From Nsight Compute's metrics for each launch to a kernel's counters."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from farm.profiling.ncu import Launch
from farm.records import Counters, Kernel, Stall

_SECTOR_BYTES = 32
_DURATION = "gpu__time_duration.sum"
_PERCENTAGES = {
    "memory_share": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram_share": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "compute_share": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "theoretical_occupancy": "sm__maximum_warps_per_active_cycle_pct",
    "l1_hit_rate": "l1tex__t_sector_hit_rate.pct",
    "l2_hit_rate": "lts__t_sector_hit_rate.pct",
}
# Of equal limits the first is named, since nothing is gained by lifting a later one.
_LIMITS = {"warps": "warps", "blocks": "programs", "registers": "registers", "shared_mem": "shared memory"}
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_NOT_STALLS = ("selected",)
_MAIN_STALLS, _LEAST_STALL = 3, 0.1
_LEAST_THROUGH_L1 = 0.1  # of the bytes moved; a kernel that copies with TMA loads only a few scalars itself


def with_counters(kernels: Sequence[Kernel], launches: Sequence[Launch]) -> tuple[Kernel, ...]:
    """A kernel gets none if it was not launched alike under ncu, as when a tuner chose otherwise."""
    found = []
    for kernel in kernels:
        own = [one for one in launches if one.name == kernel.name]
        registers = own[0].metrics.get("launch__registers_per_thread") if own else None
        is_alike = len(own) == kernel.launches and registers == kernel.registers
        found.append(replace(kernel, counters=counters_of(own)) if is_alike else kernel)
    return tuple(found)


def counters_of(launches: Sequence[Launch]) -> Counters:
    """Shares are weighted by time, amounts are added up, and the grid is that of the longest launch."""
    longest = max(launches, key=lambda one: one.metrics.get(_DURATION, 0)).metrics
    means = {name: _mean(launches, metric) for name, metric in _PERCENTAGES.items()}
    shares = {name: None if mean is None else round(mean / 100, 4) for name, mean in means.items()}
    limits = {
        word: longest[key] for name, word in _LIMITS.items() if (key := f"launch__occupancy_limit_{name}") in longest
    }
    local = _total(launches, *(f"l1tex__t_sectors_pipe_lsu_mem_local_op_{op}.sum" for op in ("ld", "st")))
    conflicts = _total(launches, "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum")
    accesses = _total(launches, "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum")
    dram_bytes = _total(launches, "dram__bytes.sum")
    return Counters(
        occupancy_limit=min(limits, key=limits.__getitem__, default=None),
        programs=_whole(longest.get("launch__grid_size")),
        multiprocessors=_whole(longest.get("device__attribute_multiprocessor_count")),
        dram_bytes=dram_bytes,
        coalescing=_coalescing(launches, dram_bytes or 0),
        spill_bytes=local and local * _SECTOR_BYTES,
        bank_conflicts=conflicts,
        bank_conflict_share=round(conflicts / accesses, 4) if accesses and conflicts is not None else None,
        stalls=_main_stalls(launches),
        **shares,
    )


def _coalescing(launches: Sequence[Launch], dram_bytes: int) -> float | None:
    touched = used = 0.0
    for metrics, op in ((one.metrics, op) for one in launches for op in ("ld", "st")):
        sectors = metrics.get(f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum", 0)
        if bytes_in_each := metrics.get(f"smsp__sass_average_data_bytes_per_sector_mem_global_op_{op}.ratio"):
            touched, used = touched + sectors * _SECTOR_BYTES, used + sectors * bytes_in_each
    return round(used / touched, 4) if touched > _LEAST_THROUGH_L1 * dram_bytes else None


def _main_stalls(launches: Sequence[Launch]) -> tuple[Stall, ...]:
    matches = filter(None, map(_STALL.fullmatch, launches[0].metrics))
    cycles = {match[1]: _mean(launches, match[0]) or 0 for match in matches}
    total = sum(cycles.values()) or 1
    ranked = sorted((one for one in cycles if one not in _NOT_STALLS), key=cycles.__getitem__, reverse=True)
    stalls = (Stall(reason, round(cycles[reason] / total, 4)) for reason in ranked[:_MAIN_STALLS])
    return tuple(one for one in stalls if one.share >= _LEAST_STALL)


def _mean(launches: Sequence[Launch], metric: str) -> float | None:
    pairs = [(one.metrics[metric], one.metrics.get(_DURATION) or 1) for one in launches if metric in one.metrics]
    return sum(value * time for value, time in pairs) / sum(time for _, time in pairs) if pairs else None


def _total(launches: Sequence[Launch], *metrics: str) -> int | None:
    values = [one.metrics[metric] for one in launches for metric in metrics if metric in one.metrics]
    return round(sum(values)) if values else None


def _whole(number: float | None) -> int | None:
    return None if number is None else round(number)
