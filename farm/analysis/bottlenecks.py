"""What a kernel's counters say in plain words: what bounds it, what causes that, and what has moved."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from farm.text.words import counted, figure, shortened

Counters = Mapping[str, Any]  # as a row holds them

_BUSY = 0.6  # of a unit's peak; with none this busy, the kernel mostly waits
_LOW_OCCUPANCY = 0.75
_UNCOALESCED = 0.5
_SPILLING = 0.1  # of the bytes moved
_CONFLICTS, _WAITING_FOR_SHARED = 0.3, 0.15
_SHARED_STALLS = ("mio_throttle", "short_scoreboard")
_MOVED_SHARE, _MOVED_RATIO, _MOVED_AMOUNT = 0.1, 1.2, 2**18  # beyond what two profiles of one kernel differ by
_LONGEST_NAME = 100

SHARES = {
    "dram_share": "DRAM throughput",
    "memory_share": "memory throughput",
    "compute_share": "compute throughput",
    "occupancy": "occupancy",
    "l1_hit_rate": "L1 hit rate",
    "l2_hit_rate": "L2 hit rate",
    "coalescing": "coalescing",
}
AMOUNTS = {"dram_bytes": "bytes moved", "spill_bytes": "bytes spilled", "bank_conflicts": "bank conflicts"}
STALLS = {
    "long_scoreboard": "global memory",
    "short_scoreboard": "shared memory or special functions",
    "lg_throttle": "the queue of loads and stores",
    "mio_throttle": "the queue of shared memory",
    "math_pipe_throttle": "a busy arithmetic unit",
    "gmma": "tensor cores",
    "barrier": "a barrier",
    "wait": "earlier arithmetic",
    "not_selected": "its turn",
    "no_instruction": "instructions",
    "imc_miss": "constants",
    "drain": "its last stores",
}


def reading_of(counters: Counters) -> str:
    dram, memory, compute = (counters[name] or 0 for name in ("dram_share", "memory_share", "compute_share"))
    causes = list(_causes(counters))
    if max(dram, memory, compute) < _BUSY:
        bound = f"latency: {dram:.0%} of DRAM, {compute:.0%} of compute"
        if not _has_too_few_programs(counters) and (counters["theoretical_occupancy"] or 1) < _LOW_OCCUPANCY:
            causes.append(
                f"occupancy limited to {counters['theoretical_occupancy']:.0%} by {counters['occupancy_limit']}"
            )
    elif compute > max(dram, memory):
        bound = f"compute: {compute:.0%} of its peak, {dram:.0%} of DRAM"
    elif dram >= _BUSY:
        bound = f"DRAM: {dram:.0%} of its peak"
    else:
        bound = f"the caches or shared memory: {memory:.0%} of their peak, {dram:.0%} of DRAM"
    return "; ".join([f"bound by {bound}", *causes])


def counter_changes(base: Sequence[Mapping[str, Any]], new: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """For each kernel that both rows have counters of. If just one has given way to another, for those two."""
    before, after = ({one["name"]: one["counters"] for one in side if one["counters"]} for side in (base, new))
    gone, come = [name for name in before if name not in after], [name for name in after if name not in before]
    if len(gone) == len(come) == 1:
        before[come[0]] = before.pop(gone[0])
    for name in filter(after.__contains__, before):
        if moved := list(_moved(before[name], after[name])):
            yield f"{shortened(name, _LONGEST_NAME)}: {', '.join(moved)}"


def spell_amount(amount: int) -> str:
    unit, size = next(one for one in (("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 0)) if amount >= one[1])
    return f"{figure(amount / size)} {unit}" if size else str(amount)


def _causes(counters: Counters) -> Iterator[str]:
    if _has_too_few_programs(counters):
        yield f"too few programs, {counters['programs']:,} for {counted(counters['multiprocessors'], 'multiprocessor')}"
    if (counters["coalescing"] or 1) < _UNCOALESCED:
        yield f"uncoalesced access, which uses {counters['coalescing']:.0%} of the bytes that it touches"
    if (spilled := counters["spill_bytes"] or 0) > _SPILLING * (counters["dram_bytes"] or 0):
        yield f"spilling, with {spell_amount(spilled)}B to and from local memory"
    waiting = sum(one["share"] for one in counters["stalls"] or () if one["reason"] in _SHARED_STALLS)
    if (counters["bank_conflict_share"] or 0) > _CONFLICTS and waiting > _WAITING_FOR_SHARED:
        yield f"bank conflicts in {counters['bank_conflict_share']:.0%} of shared memory's accesses"


def _has_too_few_programs(counters: Counters) -> bool:
    """A persistent kernel may leave a few multiprocessors over."""
    return 0 < (counters["programs"] or 0) < 0.8 * (counters["multiprocessors"] or 0)


def _moved(old: Counters, now: Counters) -> Iterator[str]:
    for key, words in SHARES.items():
        if None not in (old[key], now[key]) and abs(old[key] - now[key]) >= _MOVED_SHARE:
            yield f"{words} {old[key]:.0%} → {now[key]:.0%}"
    for key, words in AMOUNTS.items():
        if None not in (pair := (old[key], now[key])) and max(pair) > max(
            _MOVED_RATIO * min(pair), min(pair) + _MOVED_AMOUNT
        ):
            yield f"{words} {spell_amount(old[key])} → {spell_amount(now[key])}"
    if old["occupancy_limit"] != now["occupancy_limit"]:
        yield f"occupancy limited by {now['occupancy_limit']}, not {old['occupancy_limit']}"
