"""Drives the real `farm` command, as a user would."""

import ast
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from contextlib import chdir, suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
from click.testing import CliRunner

from farm import routing
from farm.cli.main import main
from farm.ledger import keys
from farm.ledger.address import Address
from farm.ledger.connection import Ledger
from farm.ledger.script import list_suffix

BENCHMARKS = Path(__file__).parent / "benchmarks"
FARM = [sys.executable, "-P", "-m", "farm"]
IMPORT_PATHS = ("PYTHONPATH", "PYTHONHOME")


class Site:
    def __init__(self, folder, redis_program):
        self.folder = folder / "work"
        self.home = folder / "home"
        self.folder.mkdir(parents=True)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("FARM_", "TRITON_INT"))}
        self.env = inherited | {
            "FARM_HOME": str(self.home),
            "PATH": f"{redis_program.parent}{os.pathsep}{os.environ['PATH']}",
            "COLUMNS": "80",
            "TEST_FOLDER": str(self.folder),
        }
        self._children = []

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def copy(self, *names):
        for name in names:
            shutil.copy(BENCHMARKS / name, self.folder)

    def spawn(self, *arguments, env=None, prefix=()):
        child = subprocess.Popen(
            [*prefix, *FARM, *map(str, arguments)],
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._children.append(child)
        return child

    def farm(self, *arguments, expect=0, env=None, prefix=(), timeout=240):
        child = self.spawn(*arguments, env=env, prefix=prefix)
        stdout, stderr = child.communicate(timeout=timeout)
        assert child.returncode == expect, f"exit {child.returncode}\n{stdout}\n{stderr}"
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, expect, stdout, stderr)

    def call(self, *arguments, expect=0, env=None):
        """As `farm`, but in this process, which is quicker, unless the command must import otherwise."""
        env = self.env | (env or {})
        if any(env.get(name) != os.environ.get(name) for name in IMPORT_PATHS):
            return self.farm(*arguments, expect=expect, env=env)
        with chdir(self.folder):
            done = CliRunner(env=dict.fromkeys(os.environ) | env).invoke(
                main, list(map(str, arguments)), catch_exceptions=False
            )
        assert done.exit_code == expect, done.output
        return done

    def _output_of(self, *arguments, env=None):
        return self.call(*arguments, env=env).stdout

    def _output_of_reader(self, *arguments):
        """For commands that import nothing of a test's, whatever it has put on the path."""
        return self._output_of(*arguments, env={name: os.environ.get(name) for name in IMPORT_PATHS})

    def submit(self, matrix, *arguments, env=None):
        self.write("matrix.toml", matrix)
        return self._output_of("submit", "matrix.toml", *arguments, env=env).strip()

    def collect(self, run, *arguments):
        self._output_of_reader("collect", "out.parquet", "--run", run, "--force", *arguments)
        return self.rows("out.parquet")

    def rows(self, name):
        return pq.read_table(self.folder / name).to_pylist()

    def status(self, run):
        return json.loads(self._output_of_reader("status", run, "--json"))

    def workers(self):
        return json.loads(self._output_of_reader("workers", "list", "--json"))

    def ledger(self):
        server = self.home / "server"
        return Ledger(Address(f"unix://:{(server / 'password').read_text()}@{server}/redis.sock"))

    def processes(self):
        """All that this site's commands started: they alone have its FARM_HOME, or work in it."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get("FARM_HOME") == str(self.home)
                if process.pid != os.getpid() and (is_ours or Path(process.cwd()).is_relative_to(self.home)):
                    found.append(process)
        return found

    def runs_only_the_server(self):
        with suppress(psutil.NoSuchProcess):  # it ended after it was listed
            return [process.name() for process in self.processes()] in (["redis-server"], ["valkey-server"])
        return False

    def close(self):
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
        for child in self._children:
            child.communicate()


def until(condition, seconds=90):
    """Waits for a condition, and returns its value. The limit is there to end a hang, not to time anything."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def task_list(route, priority=routing.NORMAL):
    return keys.queue(route) + list_suffix(routing.PRIORITIES[priority])


def take_task(ledger, route="cpu", priorities=("high", "normal", "low")):
    """The batch that a worker would get from Celery's queue, if any."""
    with ledger.redis() as client:
        message = next(filter(None, (client.rpop(task_list(route, priority)) for priority in priorities)), None)
    return message and ast.literal_eval(json.loads(message)["headers"]["argsrepr"])[0]


def by_provider(rows):
    assert len({row["provider"] for row in rows}) == len(rows)
    return {row["provider"]: row for row in rows}


def put_on_path(site, folder):
    site.env["PYTHONPATH"] = os.pathsep.join([str(folder), *filter(None, [site.env.get("PYTHONPATH")])])


def with_eight_gpus(site):
    put_on_path(site, Path(__file__).parent / "stand_ins")
    site.env["BROKEN_GPUS"] = str(site.folder)
    site.env.pop("CUDA_VISIBLE_DEVICES", None)


def naps(count, seconds=0.0, extra=""):
    """A matrix of `count` cases of naps.py."""
    return f"""
        [[bench]]
        benchmark = "naps.py:nap"
        providers = "sleep"
        {extra}
        axes = {{ case = {{ start = 1, stop = {count} }}, seconds = {seconds} }}
    """


def visits(site):
    """The cases of naps.py that were loaded, each with its process, in order."""
    log = site.folder / "visits.log"
    return [tuple(map(int, line.split())) for line in log.read_text().splitlines()] if log.exists() else []
