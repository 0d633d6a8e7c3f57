"""Finds out whether this host can run a farm. It installs nothing, and leaves nothing running."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

import farm
from farm.errors import BadInput, Unavailable
from farm.host import gpus
from farm.host.cache import limit_bytes
from farm.host.claims import claim
from farm.host.cores import spare_cores
from farm.host.home import folder, home
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm.ledger.submission import risks_of_loss
from farm.server import managed, program, repair
from farm.sources.setups.commands import timeout_s

_DEVICE_S = 300
_OF_THE_HOST = ("torch", "Triton", "compiling ahead")


class Finding(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    gpu: str | None = None  # its UUID


def examine(cards: Sequence[gpus.Gpu], url: str | None) -> list[Finding]:
    with ThreadPoolExecutor() as pool:
        of_cards = [finding for findings in pool.map(_examine_card, cards) for finding in findings]
    of_libraries = {one.name: replace(one, gpu=None) for one in of_cards if one.name in _OF_THE_HOST}
    driver = gpus.driver_version()
    return [
        Finding("farm", "ok", f"{farm.__version__} on Python {platform.python_version()}"),
        *(of_libraries.values() or _run_checkup(None)),
        _cores(),
        _builds(),
        _c_compiler(needed=bool(cards)),
        _nvcc(),
        _home(),
        _remote_server(url) if url else _own_server(),
        Finding("GPUs", "ok", f"{len(cards)}, with driver {driver}")
        if cards
        else Finding("GPUs", "warning", "none is visible, so Triton kernels can be checked but not timed"),
        *(finding for finding in of_cards if finding.name not in _OF_THE_HOST),
    ]


def _examine_card(gpu: gpus.Gpu) -> list[Finding]:
    held = claim(gpu.uuid)
    if held is None:
        return [Finding("in use", "warning", "it has a worker, whose timings a trial would disturb", gpu.uuid)]
    with held:
        others = gpus.count_processes(gpu)
        shared = f"processes on it: {others}. They disturb timings and lower the rates here; nvidia-smi lists them"
        return [Finding("in use", "warning", shared, gpu.uuid)] * bool(others) + _run_checkup(gpu.uuid)


def _run_checkup(uuid: str | None) -> list[Finding]:
    command = [sys.executable, "-P", "-m", "farm.measuring.checkup", *filter(None, [uuid])]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": uuid or "", "TRITON_INTERPRET": "0"}
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DEVICE_S
        )
    except subprocess.TimeoutExpired:
        return [Finding("trial", "problem", f"it hung for {_DEVICE_S} s", uuid)]
    findings = []
    for line in done.stdout.splitlines():
        with suppress(msgspec.DecodeError):  # a library printed it
            findings.append(replace(msgspec.json.decode(line, type=Finding), gpu=uuid))
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        findings.append(Finding("trial", "problem", f"it ended with status {done.returncode}: {last_words}", uuid))
    return findings


def _cores() -> Finding:
    try:
        return Finding("cores", "ok", f"{len(spare_cores())} of {len(os.sched_getaffinity(0))} compile ahead")
    except BadInput as error:
        return Finding("cores", "problem", str(error))


def _builds() -> Finding:
    try:
        return Finding("builds", "ok", f"each may take {timeout_s():g} s, and {limit_bytes() / 1e9:g} GB are kept")
    except BadInput as error:
        return Finding("builds", "problem", str(error))


def _c_compiler(needed: bool) -> Finding:
    """As Triton looks for it, to build its launchers."""
    found = shutil.which(os.environ["CC"]) if "CC" in os.environ else shutil.which("gcc") or shutil.which("clang")
    status: Literal["problem", "warning"] = "problem" if needed else "warning"
    if not found:
        return Finding("C compiler", status, "Triton needs one on a GPU host; install gcc, or set CC")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return Finding("C compiler", status, "Triton needs Python.h on a GPU host; install python3-dev")
    return Finding("C compiler", "ok", _version_line(found, 0))


def _nvcc() -> Finding:
    found = shutil.which("nvcc") or shutil.which("nvcc", path=f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin")
    return Finding("nvcc", "ok", _version_line(found, -2) if found else "none; only CUDA C++ extensions need it")


def _home() -> Finding:
    try:
        free = shutil.disk_usage(folder("logs")).free
    except Unavailable as error:
        return Finding("FARM_HOME", "problem", str(error))
    return Finding("FARM_HOME", "ok" if free > 2**30 else "warning", f"{home()}, with {free / 2**30:.1f} GiB free")


def _own_server() -> Finding:
    if not managed.is_running() and (logs := repair.damaged_logs()):
        cut = "ends in zeros, as after a power cut. The next command that needs Redis cuts them off, and keeps a copy"
        return Finding("Redis", "warning", f"{next(iter(logs))} {cut}")
    if found := managed.own_program() or program.find():
        return Finding("Redis", "ok", _version_line(str(found), 0).partition(" sha=")[0])
    if installer := program.find_installer():
        return Finding("Redis", "warning", f"none yet; the first run will install one with {Path(installer).name}")
    return Finding("Redis", "problem", f"there is no redis-server or valkey-server on PATH. {program.HOW_TO_INSTALL}")


def _remote_server(url: str) -> Finding:
    ledger = Ledger(Address.parse(url))
    try:
        with ledger.redis() as client:
            version = client.info("server").get("redis_version")
        if problem := ledger.disk_problem():
            return Finding("Redis", "problem", problem)
        if risks := risks_of_loss(ledger):
            return Finding("Redis", "warning", "it " + " It ".join(risks))
        return Finding("Redis", "ok", f"{version} at {ledger.address}")
    except Unavailable as error:
        return Finding("Redis", "problem", str(error))
    finally:
        ledger.close()


def _version_line(path: str, line: int) -> str:
    with suppress(OSError, IndexError, subprocess.SubprocessError):
        return subprocess.run([path, "--version"], capture_output=True, text=True, timeout=30).stdout.splitlines()[line]
    return path
