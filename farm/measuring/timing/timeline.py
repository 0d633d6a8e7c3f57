"""From records of the GPU's work to samples. Each call lies between two marks, which are kernels of farm's own."""

import statistics
from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from farm.measuring.cuda.cupti import Record
from farm.measuring.cuda.names import LONGEST_NAME
from farm.measuring.protocol import KernelTime

MARK = "FillFunctor<unsigned long>"  # in the name of the kernel that fills uint64, which users' code has no use for
_SEEDING = "FillFunctor<long>"  # how torch sets up the random numbers of a graph
_MAX_KERNELS = 64
_OVERLAP_NS = 5000  # a dependent launch may start a little before the kernel ahead of it ends
_START, _END = attrgetter("start_ns"), attrgetter("end_ns")


class Work(NamedTuple):
    """What one call launched."""

    records: list[Record]
    time_us: float
    has_escaped: bool  # some of it ran on a stream that did not wait for the hold


def between_marks(records: list[Record], calls: int) -> list[Work] | None:
    """None if the records are not whole."""
    marks = [index for index, record in enumerate(records) if MARK in record.name]
    if len(marks) != 2 * calls:
        return None
    works = []
    for opened, closed in zip(marks[::2], marks[1::2], strict=True):
        launched = records[opened + 1 : closed]
        if not all(0 < one.start_ns <= one.end_ns for one in launched):
            return None
        works.append(_work(launched, records[opened].end_ns) if launched else Work([], 0.0, False))
    return works


def ran_during_capture(records: list[Record]) -> str | None:
    """The name of a kernel or copy after the last mark. What a graph captures does not run."""
    marks = [index for index, record in enumerate(records) if MARK in record.name]
    later = records[marks[-1] + 1 :] if marks else []
    work = (one for one in later if one.start_ns and (one.registers is not None or one.name == "Memcpy DtoD"))
    return next((one.name[:100] for one in work if _SEEDING not in one.name), None)


def _work(records: list[Record], opened_ns: int) -> Work:
    """From first start to last end. After an escape the hold lies in between, so only busy time counts."""
    first_ns = min(map(_START, records))
    if first_ns >= opened_ns - _OVERLAP_NS:
        return Work(records, (max(map(_END, records)) - first_ns) / 1e3, False)
    busy_ns = reached = 0
    for one in sorted(records, key=_START):
        busy_ns += max(0, one.end_ns - max(one.start_ns, reached))
        reached = max(reached, one.end_ns)
    return Work(records, busy_ns / 1e3, True)


def kernel_times(works: list[Work]) -> list[KernelTime]:
    by_name: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for number, work in enumerate(works):
        for record in work.records:
            by_name[record.name][number].append(record)
    kernels = []
    for name, by_call in list(by_name.items())[:_MAX_KERNELS]:
        launches = list(by_call.values())
        time_ns = statistics.median(sum(one.end_ns - one.start_ns for one in records) for records in launches)
        last = launches[-1]
        kernels.append(
            KernelTime(name[:LONGEST_NAME], time_ns / 1e3, len(last), last[0].registers, last[0].shared_memory_bytes)
        )
    return kernels
