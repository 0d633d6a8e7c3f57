"""`farm bisect`, and the manual's nightly job that leads to it, in a repository whose kernel sleeps."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from farm.client.bisecting.search import Search
from made_up import farm

PAGE = Path(__file__).parents[2] / "docs" / "history.md"
BENCH = """
    import os, farm, kernel

    @farm.benchmark
    def napping(n: int):
        import torch
        with open(os.environ["TEST_FOLDER"] + "/loads.log", "a") as log:
            print(kernel.NAME, n, file=log)
        return farm.Inputs(torch.ones(n))

    napping.reference("torch")(lambda x: x + 1)
    napping.provider("ours")(kernel.nap)
"""
KERNEL = """
    import os, time
    NAME = {name!r}
    UNLUCKY = os.environ.get("TEST_FOLDER", "") + "/unlucky-" + NAME + ".log"

    def nap(x):
        global is_unlucky
        if os.path.exists(UNLUCKY):  # for this process alone
            os.remove(UNLUCKY)
            is_unlucky = True
        time.sleep(0.03 if "is_unlucky" in globals() else {seconds} if len(x) == 1 else 0.002)
        return x + {added}
"""
MATRIX = '[[bench]]\nbenchmark = "bench.py:napping"\nproviders = "ours"\naxes.n = [1, 2]\nmeasure.max_samples = 5\n'
LOOSE = ("--threshold", "200%")  # the host is busy, and a slow commit takes 15 times as long


def git(site, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.check_output(command, cwd=site.folder, text=True).strip()


@pytest.fixture(scope="module")
def commits(running_site):
    """By name. `slow` and `side docs` are on a branch that parts at `mended`."""
    site, hashes = running_site, {}

    def commit(name, seconds=0.002, added=1, file="kernel.py", text=None):
        site.write(file, text or KERNEL.format(name=name, seconds=seconds, added=added))
        git(site, "add", ".")
        git(site, "commit", "-qm", f"Commit {name}")
        hashes[name] = git(site, "rev-parse", "HEAD")

    site.write("bench.py", BENCH)
    site.write("matrix.toml", MATRIX)
    site.write(".gitignore", "*.log\n*.html\nnightly\n__pycache__\n")
    git(site, "init", "-qb", "main")
    for name in "abc":
        commit(name)
    commit("broken", text="import no_such_module\n")
    commit("mended")
    git(site, "checkout", "-qb", "side")
    commit("slow", 0.03)
    commit("side docs", file="side.md", text="Words")
    git(site, "checkout", "-q", "main")
    commit("docs", file="README.md", text="Words")
    git(site, "merge", "-q", "--no-ff", "-m", "Merge", "side")
    hashes["merge"] = git(site, "rev-parse", "HEAD")
    commit("wrong", added=2)
    commit("fixed")
    commit("unreadable", text="def nap(:\n")
    commit("slow again", 0.03)
    return hashes


@pytest.fixture(autouse=True)
def in_this_process(running_site, monkeypatch):
    """Commands start far sooner here."""
    for name in ("FARM_HOME", "PATH", "TEST_FOLDER"):
        monkeypatch.setenv(name, running_site.env[name])
    monkeypatch.delenv("FARM_URL", raising=False)
    monkeypatch.chdir(running_site.folder)
    for command in ("bisect", "run"):
        monkeypatch.setattr(f"farm.cli.{command}.interrupt_on_signals", lambda: None)


def bisect(site, commits, good, bad, *options, expect=0):
    (site.folder / "loads.log").write_text("")
    return farm("bisect", "matrix.toml", commits[good], commits[bad], *LOOSE, *options, expect=expect)


def loads(site):
    return {tuple(line.rsplit(maxsplit=1)) for line in (site.folder / "loads.log").read_text().splitlines()}


def test_it_steps_over_a_broken_commit_and_into_a_merge_and_touches_nothing(running_site, commits):
    site = running_site
    edited = site.write("README.md", "Not committed")

    def repository():
        files = [edited, site.folder / "kernel.py", *(site.folder / ".git").rglob("*")]
        return {file: file.stat().st_mtime_ns for file in files}

    before, runs = repository(), farm("status", "--json").stdout
    done = bisect(site, commits, "a", "merge")
    assert done.stdout == commits["slow"] + "\n"
    assert f"{commits['broken'][:12]} skipped" in done.stderr and "the same code as" in done.stderr
    assert {name for name, n in loads(site) if n == "2"} == {"a", "slow"}  # the case that does not differ
    assert repository() == before and farm("status", "--json").stdout == runs
    git(site, "checkout", "-q", "README.md")


def test_a_commit_that_was_slow_by_chance_is_not_confirmed(running_site, commits):
    running_site.write("unlucky-c.log", "")
    done = bisect(running_site, commits, "a", "slow")
    assert re.findall(f"{commits['c'][:12]} (bad|good)", done.stderr) == ["bad", "good"]
    assert done.stdout == commits["slow"] + "\n"


@pytest.mark.parametrize(("rest", "is_all"), [(1.01, True), (1.1, False)])
def test_what_a_commit_leaves_unexplained_is_measured_against_the_bad_end(rest, is_all):
    def reading(ratio):
        return {"case": SimpleNamespace(ratio=ratio, interval=(ratio, ratio), base=None, new=None)}

    trials = Mock(**{"measure.return_value": [Mock(**{"reading.return_value": reading(rest)})]})
    search = Search(trials, ["good", "found", "bad"], SimpleNamespace(threshold=0.05), print)
    search.symptoms, search._codes = reading(7.9), {0: "a", 1: "b", 2: "c"}
    assert search._is_all(1, reading(7.2)) == is_all
    trials.plan.assert_called_once_with(["found", "bad"], ["case"])


def test_it_finds_what_is_wrong_and_what_mends_it(running_site, commits):
    done = bisect(running_site, commits, "docs", "wrong")
    assert done.stdout == commits["slow"] + "\n" and "only part of the difference" in done.stderr
    done = bisect(running_site, commits, "merge", "wrong")
    assert done.stdout == commits["wrong"] + "\n" and "n=1: wrong" in done.stderr
    assert bisect(running_site, commits, "wrong", "fixed", "--better").stdout == commits["fixed"] + "\n"


def test_it_names_no_commit_that_it_cannot_single_out(running_site, commits):
    done = bisect(running_site, commits, "fixed", "slow again", expect=4)
    assert not done.stdout and f"skipped: {commits['unreadable'][:12]}" in done.stderr
    assert "no case is broken or over 200% slower" in bisect(running_site, commits, "a", "c", expect=2).stderr
    assert (
        "itself fails in 2 cases (error," in bisect(running_site, commits, "unreadable", "slow again", expect=2).stderr
    )
    assert "older one first" in bisect(running_site, commits, "c", "a", expect=2).stderr
    assert "code is the same" in bisect(running_site, commits, "mended", "docs", expect=2).stderr


def test_the_manuals_nightly_job_ends_in_a_command_that_finds_the_commit(running_site, commits):
    site, (job,) = running_site, re.findall(r"## A nightly job.*?```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    env = site.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{site.env['PATH']}"}

    (site.folder / "nightly").mkdir()
    for name in ("c", "mended", "slow"):
        git(site, "checkout", "-q", commits[name])
        farm("run", "matrix.toml", "-o", f"nightly/{name}.parquet")
        farm("history", "nightly", "--since", "7d")  # one slow night fails nothing
    git(site, "checkout", "-q", commits["side docs"])
    done = subprocess.run(["sh", "-c", job], env=env, capture_output=True, text=True)
    git(site, "checkout", "-q", "main")
    assert done.returncode == 1 and (site.folder / "trends.html").exists(), done.stdout + done.stderr
    command = shlex.split(re.search("farm (bisect matrix.toml .*)", done.stdout)[1])
    assert farm(*command, *LOOSE).stdout == commits["slow"] + "\n"
