"""Nsight Compute's command line, and the CSV that it prints."""

import csv
import io
import math
import os
import re
import shutil
import subprocess
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from farm.measuring.cuda.names import LONGEST_NAME, demangled

NOT_INSTALLED = "the worker has no `ncu` on its PATH or in CUDA_HOME; install Nsight Compute there"
CONFINED = (
    "ncu needs sockets and privileges that a confined candidate lacks; once you have read its code, use "
    "`farm profile --unconfined`"
)
_NOT_PERMITTED = (
    "the worker may not read the card's counters; run it as root (in a container, with --cap-add SYS_ADMIN), or load "
    "the driver with NVreg_RestrictProfilingToAdminUsers=0"
)
_SECTIONS = ("SpeedOfLight", "LaunchStats", "Occupancy", "WarpStateStats")
_METRICS = (
    "dram__bytes.sum",
    "l1tex__t_sector_hit_rate.pct",
    "lts__t_sector_hit_rate.pct",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    *(f"l1tex__t_sectors_pipe_lsu_mem_{space}_op_{op}.sum" for space in ("global", "local") for op in ("ld", "st")),
    *(f"smsp__sass_average_data_bytes_per_sector_mem_global_op_{op}.ratio" for op in ("ld", "st")),
)
_LABEL = re.compile(r"farm_case_(\d+)")
_READING_S = 120


class NoCounters(Exception):
    """Its message says why, and what to do."""


@dataclass(frozen=True)
class Launch:
    name: str
    metrics: dict[str, float]


def find() -> str | None:
    return shutil.which("ncu") or shutil.which("ncu", path=f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin")


def label_of(case: int) -> str:
    """For the NVTX range around its call."""
    return f"farm_case_{case}"


def wrapper(program: str, report: Path, cache: str, is_full: bool) -> list[str]:
    """What goes before a command. `is_full`, the report has everything that Nsight Compute's window can show."""
    sections = ["--set", "full"] if is_full else [word for one in _SECTIONS for word in ("--section", one)]
    return [
        *(program, "--export", str(report), "--log-file", str(_log_of(report)), "--target-processes", "all"),
        *("--profile-from-start", "off", "--nvtx", "--clock-control", "none"),
        *("--cache-control", "all" if cache == "cold" else "none", *sections, "--metrics", ",".join(_METRICS)),
    ]


def complaint(report: Path) -> str | None:
    """The first error that it logged while it wrote this report."""
    log = _log_of(report).read_text(errors="replace") if _log_of(report).exists() else ""
    if "ERR_NVGPUCTRPERM" in log:
        return _NOT_PERMITTED
    error = re.search(r"^==ERROR== *(.+)", log, re.MULTILINE)
    return error and f"ncu says: {error[1][:300]}"


def read(program: str, report: Path) -> dict[int, list[Launch]]:
    """By case."""
    if not report.exists():
        return {}
    command = [program, "--import", str(report), "--csv", "--page", "raw"]
    command += ["--print-units", "base", "--print-kernel-base", "mangled"]
    try:
        done = subprocess.run(
            command, capture_output=True, timeout=_READING_S, check=True, env=os.environ | {"LC_ALL": "C"}
        )
    except (OSError, subprocess.SubprocessError):
        raise NoCounters(complaint(report) or "ncu cannot read its own report") from None
    return parse(done.stdout.decode(errors="replace"))


def parse(text: str) -> dict[int, list[Launch]]:
    """A line of headings, one of units, and one for each launch. Which column has the label depends on the version."""
    launches = defaultdict(list)
    for row in csv.DictReader(io.StringIO(text[max(text.find('"ID"'), 0) :]), restval=""):
        name = row.pop("Kernel Name", "")
        if label := _LABEL.search(" ".join(map(str, row.values()))):
            launches[int(label[1])].append(Launch(demangled(name.encode())[:LONGEST_NAME], _numbers(row)))
    return dict(launches)


def _numbers(row: dict[str, str]) -> dict[str, float]:
    numbers = {}
    for name, text in row.items():
        with suppress(ValueError):
            if math.isfinite(number := float(str(text).replace(",", ""))):
                numbers[name] = number
    return numbers


def _log_of(report: Path) -> Path:
    return report.with_suffix(".log")
