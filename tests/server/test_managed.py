"""The managed server keeps its runs through other programs, damaged logs and commands that overlap."""

import os
import pty
import subprocess
import sys
from subprocess import PIPE

import psutil
import pytest

from farm import launcher
from farm.server import managed
from farm.server.access import open_ledger
from sites import FARM, naps, until, visits


@pytest.fixture
def stored_run(site):
    site.copy("naps.py")
    run = site.submit(naps(2))
    site.farm("server", "stop")
    return run


@pytest.mark.parametrize("is_noted", [True, False])
def test_a_redis_that_cannot_read_the_data_is_passed_over(site, stored_run, is_noted):
    older = site.write(
        "bin/redis-server", '#!/bin/sh\ntouch "$0.ran"; echo "Can\'t handle RDB format version 14"; exit 1'
    )
    older.chmod(0o755)
    if not is_noted:  # as in a FARM_HOME of an earlier release
        (site.home / "server" / "program").unlink()
    site.env["PATH"] = f"{older.parent}{os.pathsep}{site.env['PATH']}"
    assert site.status(stored_run)["cases"] == 2
    assert older.with_suffix(".ran").exists() != is_noted


def test_zeros_at_the_end_of_the_log_are_seen_and_cut_off(site, stored_run, monkeypatch):
    from farm.client.doctor import _own_server

    (log,) = (site.home / "server").glob("appendonlydir/*.incr.aof")
    damaged = log.read_bytes() + b"*3\r\n$3\r\nSET\r\n$1\r\na\r\n$90\r\nab" + bytes(3_000_000)
    log.write_bytes(damaged)
    monkeypatch.setenv("FARM_HOME", str(site.home))
    assert "ends in zeros" in _own_server().detail
    assert site.status(stored_run)["cases"] == 2
    assert [copy.read_bytes() == damaged for copy in (site.home / "server").glob("*.damaged-*")] == [True]


def test_the_last_of_two_overlapping_commands_stops_the_server(site, monkeypatch):
    for name in ("FARM_HOME", "PATH"):
        monkeypatch.setenv(name, site.env[name])
    first, second = open_ledger(None, print), open_ledger(None, print)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert managed.is_running()
    assert not managed.is_running()


def test_a_supervisor_has_not_gone_while_one_of_its_threads_lives():
    code = "import ctypes, sys, threading; threading.Thread(target=sys.stdin.read).start()\n"
    with subprocess.Popen([sys.executable, "-c", code + "ctypes.CDLL(None).pthread_exit(0)"], stdin=PIPE) as child:
        process = psutil.Process(child.pid)
        until(lambda: process.status() == psutil.STATUS_ZOMBIE)
        assert launcher._is_ours_and_alive(process)
        child.kill()
        until(lambda: not launcher._is_ours_and_alive(process))


def test_closing_the_terminal_ends_a_run_as_ctrl_c_does(site):
    site.copy("naps.py")
    site.write("matrix.toml", naps(3))
    site.write("hold-2", "")
    terminal, inside = pty.openpty()
    command = ["env", "--default-signal=HUP", "setsid", "--ctty", "--wait"]  # the tests may run under nohup
    command += [*FARM, "run", "matrix.toml", "--cpus", "1", "-o", "out.parquet"]
    child = subprocess.Popen(command, cwd=site.folder, env=site.env, stdin=inside, stdout=inside, stderr=inside)
    os.close(inside)
    os.set_blocking(terminal, False)

    def is_at_the_second_case():
        with open(terminal, "rb", buffering=0, closefd=False) as screen:
            screen.read()
        return len(visits(site)) >= 2

    until(is_at_the_second_case)
    os.close(terminal)
    assert child.wait(90) == 130
    assert [row["status"] for row in site.rows("out.parquet")] == ["ok", "cancelled", "cancelled"]
    assert site.processes() == []


def test_a_signal_that_lands_in_a_finalizer_still_interrupts():
    code = """if True:
        import signal, time
        from farm.cli.closing import interrupt_on_signals

        class Pipeline:
            def __del__(self):
                signal.raise_signal(signal.SIGTERM)

        interrupt_on_signals()
        try:
            Pipeline()
            time.sleep(20)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "interrupted\n"


def test_a_stopped_server_is_reaped_though_its_lock_is_free_before_it_has_ended(site, monkeypatch):
    for name in ("FARM_HOME", "PATH"):
        monkeypatch.setenv(name, site.env[name])
    managed.ensure_running(print)
    (server,) = site.processes()
    answers = iter([True])
    monkeypatch.setattr(managed, "is_running", lambda: next(answers, False))
    assert managed.stop()
    assert not psutil.pid_exists(server.pid)


def test_a_program_that_leaves_the_server_running_is_not_warned_of_it(site):
    code = "from farm.server import managed; managed.ensure_running(print)"
    done = subprocess.run([sys.executable, "-W", "error::ResourceWarning", "-c", code], env=site.env, stderr=PIPE)
    assert (done.returncode, done.stderr) == (0, b"")
    assert site.runs_only_the_server()
