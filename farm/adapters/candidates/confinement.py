"""Confines this process and all that it starts: Landlock for files and signals, and seccomp for sockets."""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from farm.library_paths import SITE_FOLDERS

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_READ, _OF_FILES = _EXECUTE | _READ_FILE | _READ_DIR, _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPED = 3  # abstract sockets and signals
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _CAPABILITIES_3 = 38, 22, 0x20080522
_SYSTEM = ("/usr", "/lib", "/lib32", "/lib64", "/bin", "/sbin", "/etc", "/sys", "/nix/store")
_DEVICES, _GPUS = ("null", "zero", "full", "random", "urandom"), ("dxg", "nvidia*")

# The architecture's number, calls that make sockets, calls that fail, and calls that succeed without doing anything.
# Those that fail are connect, truncate and io_uring_setup. The last are chmod, which Landlock does not cover, and
# setpgid and setsid, by which a process would leave the group that is paused and ended as one.
_CALLS = {
    "x86_64": (0xC000003E, (41, 53), (42, 76, 425), (90, 91, 268, 452, 109, 112)),
    "aarch64": (0xC00000B7, (198, 199), (203, 45, 425), (52, 53, 452, 154, 157)),
}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _FAIL_WITH, _X32 = 0x7FFF0000, 0x00050000, 0x40000000

Rule = tuple[Path, int]  # with the access that is allowed under it

_libc = ctypes.CDLL(None, use_errno=True)


def why_unavailable() -> str | None:
    if platform.machine() not in _CALLS:
        return f"farm does not know the system calls of {platform.machine()}"
    # Version 1 cannot allow a file to move between folders, which Triton's cache needs.
    return None if _landlock_version() >= 2 else "its kernel lacks Landlock, which needs Linux 5.19 or later"


def readable_paths(hidden: Path) -> list[Rule]:
    """The system and Python's packages, without anything under `hidden`."""
    hidden = hidden.resolve()
    return [(part, access) for path, access in _readable() for part in _without(path.resolve(), hidden)]


def confine(writable: Iterable[Path], readable: Iterable[Rule], has_gpu: bool) -> None:
    """This process must have only one thread."""
    version = _landlock_version()
    everything = (1 << (15 if version >= 3 else 14)) - 1
    attributes = struct.pack("QQQ", everything, 0, _SCOPED) if version >= 6 else struct.pack("Q", everything)
    ruleset = _checked(_libc.syscall(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0))
    devices = [device for pattern in _DEVICES + _GPUS * has_gpu for device in Path("/dev").glob(pattern)]
    rules = [(path, everything) for path in (*writable, *devices, Path("/proc/self"))]
    for path, access in (*rules, *readable):
        with suppress(FileNotFoundError, PermissionError):
            descriptor = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", access if path.is_dir() else access & _OF_FILES, descriptor)
            _checked(_libc.syscall(_ADD_RULE, ruleset, 1, rule, 0))
            os.close(descriptor)
    _checked(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_libc.capset(ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_3, 0)), bytes(24)))  # of root
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
    program = ctypes.create_string_buffer(instructions := _call_filter())
    described = struct.pack("HP", len(instructions) // 8, ctypes.addressof(program))
    _checked(_libc.prctl(_SET_SECCOMP, ctypes.c_ulong(2), described, ctypes.c_ulong(0), ctypes.c_ulong(0)))


def _readable() -> Iterator[Rule]:
    toolkits = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    toolkits.append(str(Path(os.environ.get("CUDA_INJECTION64_PATH", "")).parent))  # Nsight Compute's, under that
    searched = [one for name in ("PATH", "LD_LIBRARY_PATH") for one in os.environ.get(name, "").split(os.pathsep)]
    pythons = [sys.prefix, sys.base_prefix, sysconfig.get_path("include")]
    yield from ((Path(one), _READ) for one in (*_SYSTEM, *pythons, *toolkits, *searched) if one and one[0] == "/")
    # Not other processes, whose arguments may hold a password.
    yield from ((one, _READ) for one in Path("/proc").iterdir() if not (one.name.isdigit() or one.is_symlink()))
    for root in (Path(one) for one in sys.path if Path(one).is_absolute() and Path(one).is_dir()):
        if root.name in SITE_FOLDERS:
            yield root, _READ
        else:  # a project's own folder has more than code in it
            yield root, _READ_DIR
            yield from ((one, _READ) for one in (*root.glob("*.py"), *(it.parent for it in root.glob("*/__init__.py"))))


def _without(path: Path, hidden: Path) -> Iterator[Path]:
    """Landlock can only allow, so a folder with `hidden` in it stands for its other entries."""
    if hidden.is_relative_to(path):
        for entry in () if path == hidden else path.iterdir():
            yield from () if entry.is_symlink() else _without(entry, hidden)
    elif not path.is_relative_to(hidden):
        yield path


def _call_filter() -> bytes:
    """CUDA binds a Unix socket, so those may be made, but not connected, nor be of the kind that sends without."""
    architecture, socket_calls, failing, ignored = _CALLS[platform.machine()]
    refuse, allow = (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM), (_RETURN, 0, 0, _ALLOW)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), refuse]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), refuse]
    for call in (*failing, *ignored):
        program += [(_IF_EQUAL, 0, 1, call), refuse if call in failing else (_RETURN, 0, 0, _FAIL_WITH)]
    program += [(_IF_EQUAL, 2, 0, socket_calls[0]), (_IF_EQUAL, 1, 0, socket_calls[1]), allow]
    program += [(_LOAD, 0, 0, 16), (_IF_EQUAL, 1, 0, socket.AF_UNIX), refuse]
    program += [(_LOAD, 0, 0, 24), (_AND, 0, 0, 0xF), (_IF_EQUAL, 2, 0, socket.SOCK_STREAM)]
    program += [(_IF_EQUAL, 1, 0, socket.SOCK_SEQPACKET), refuse, allow]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _landlock_version() -> int:
    return _libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"cannot confine it: {os.strerror(ctypes.get_errno())}")
    return result
