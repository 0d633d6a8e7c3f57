"""Imports torch and Triton once and never touches CUDA, so that a fork of it is ready in a fraction of a second.

It obeys the worker over the socket named by its argument: `fork`, with two descriptors, and `reap PID`.
When that socket closes, however the worker ended, it kills every measuring process. With `--libraries`, it first
imports those that standard input names, and says `ready`.
"""

import faulthandler
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from farm_workers.processes import preloading
from farm_workers.processes.lifetime import end_with_parent


def main() -> None:
    control = socket.socket(fileno=int(sys.argv.pop()))
    children: set[int] = set()
    # Slurm and systemd send it to every process at once. The worker needs this one until it has handed its batch back.
    signal.signal(signal.SIGTERM, lambda *_: None)
    preloading.for_every_fork()
    with suppress(OSError):
        if "--libraries" in sys.argv:
            sys.argv.pop()
            preloading.for_a_script(sys.stdin.buffer.read(), control)
            control.send(b"ready")
        while True:
            request, descriptors, _, _ = socket.recv_fds(control, 64, 2)
            if not request:
                break
            if request == b"fork":
                answer = _fork(control, *descriptors)
                children.add(answer)
            else:
                pid = int(request.split()[1])
                _kill(pid)
                answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                children.remove(pid)
            control.send(b"%d" % answer)
            preloading.for_later_forks()
    for pid in children:
        _kill(pid)
    os._exit(0)


def _fork(control: socket.socket, channel: int, output: int) -> int:
    parent = os.getpid()
    pid = os.fork()
    if pid == 0:
        control.close()
        _become_measuring_process(parent, channel, output)
    os.close(channel)
    os.close(output)
    return pid


def _become_measuring_process(parent: int, channel: int, output: int) -> NoReturn:
    from farm_workers.processes.serving import serve

    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setsid()  # so that whatever it starts can be killed with it
        end_with_parent(parent, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, Linux takes this and not the worker
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.set_inheritable(channel, False)
        faulthandler.enable(all_threads=False)
        faulthandler.register(signal.SIGUSR2, all_threads=False)
        serve(socket.socket(fileno=channel))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _kill(pid: int) -> None:
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    # ninja gives each compiler a group of its own, but they stay in the process's session.
    for other in (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()):
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(other) == pid:
                os.killpg(os.getpgid(other), signal.SIGKILL)


if __name__ == "__main__":
    main()
