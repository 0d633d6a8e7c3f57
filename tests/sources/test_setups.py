"""`requirements` and `build`, with wheels that are made here and no network."""

import functools
import importlib.metadata
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

import farm
from farm.analysis.regression.setups import setup_changes
from farm.client.repro import find_case, run_case
from farm.errors import BadInput
from farm.host import cache
from farm.matrix.schema import matrix_from
from farm.matrix.text import read_mapping
from farm.records import Setup
from farm.sources.bundle import pack
from farm.sources.setups.commands import SetupFailed
from farm.sources.setups.once import Attempt
from farm.sources.setups.preparing import prepare
from sites import naps, until

TOKEN = "tok_0123456789abcdef"
TORCH = importlib.metadata.version("torch")
BENCH = """
    import os, farm, made, tiny
    from kernels import generated

    @farm.benchmark
    def both(n: int = 1):
        with open(os.environ["TEST_FOLDER"] + "/loads.log", "a") as log:
            print(tiny.VERSION, made.VALUE, generated.VALUE, file=log)
        import torch
        return farm.Inputs(torch.ones(n))

    both.provider("any")(lambda x: x + 1)
"""
# It stands for a compiler and for `pip install .`
BUILD = """\
    #!/bin/sh -e
    echo built >> $TEST_FOLDER/builds.log
    cp value.txt kernels/generated.py
    set -- $VIRTUAL_ENV/lib/*/site-packages
    cp value.txt $1/made.py
"""


def wheel(folder, name, version, *needs):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {n}" for n in needs)]
    files = {f"{name}.py": f"VERSION = {version!r}", f"{info}/METADATA": "\n".join(metadata)}
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
    files[f"{info}/RECORD"] = "\n".join(f"{file},," for file in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text + "\n")
    return path


def from_folder(folder):
    settings = folder / "uv.toml"
    settings.write_text(f"no-index = true\nfind-links = [{str(folder)!r}]")
    return {"UV_CONFIG_FILE": str(settings)}


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def prepared(setup, files=None, attempt=None):
    with ExitStack() as in_use:
        return prepare(setup, files and pack(files), attempt or Attempt(print, "first"), in_use)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def client(running_site, monkeypatch):
    """In this process, as the site's user."""
    for name in os.environ.keys() - running_site.env.keys():
        monkeypatch.delenv(name)
    for name, value in running_site.env.items():
        monkeypatch.setenv(name, value)
    with chdir(running_site.folder), farm.Client() as client:
        yield client


@pytest.fixture
def server(tmp_path):
    """The address of a server for the folder `wheels`."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "wheels")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as serving:
        threading.Thread(target=serving.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{serving.server_port}"
        serving.shutdown()


def test_variants_run_with_their_own_packages_and_builds(running_site, client, tmp_path, server, monkeypatch):
    site = running_site
    old, new = (wheel(tmp_path / "wheels", "tiny", version) for version in ("1", "2"))
    site.write("bench.py", BENCH)
    site.write("kernels/__init__.py", "")
    site.write("build.sh", BUILD)
    site.write("value.txt", "VALUE = 'old'")
    site.write(".gitignore", "*.log\n*.parquet\n")
    git(site.folder, "init", "-q")
    git(site.folder, "add", ".")
    git(site.folder, "commit", "-qm", "First")
    site.write("value.txt", "VALUE = 'new'")
    site.write("kernels/generated.py", "VALUE = 'stale'")
    variants = [
        {"name": "base", "rev": "HEAD"},
        {"name": "new", "requirements": [f"Tiny @ http://{TOKEN}@{server}/{new.name}"]},
        {"name": "absent", "requirements": [f"gone @ http://me:{TOKEN}@{server}/gone-1-py3-none-any.whl?key={TOKEN}"]},
        {"name": "unbuilt", "build": f"API_TOKEN={TOKEN} sh -c 'echo error: no $API_TOKEN; exit 3'"},
    ]
    matrix = {"requirements": [f"tiny @ {old.as_uri()}"], "build": "./build.sh", "variant": variants}
    matrix["bench"] = [{"benchmark": "bench.py:both", "measure": {"max_samples": 3}}]
    with pytest.raises(BadInput, match="the build failed: error: no"):
        client.submit(matrix | {"variant": variants[3:]})
    client.submit(matrix).save("out.parquet")
    base, new_row, absent, unbuilt = rows = site.rows("out.parquet")
    assert [row["status"] for row in rows] == ["ok", "ok", "error", "error"]
    assert set((site.folder / "loads.log").read_text().splitlines()) == {"1 old old", "2 new new"}
    assert (site.folder / "builds.log").read_text() == "built\n" * 2  # for the submitter and the worker together
    assert git(site.folder, "status", "--porcelain") == "M value.txt\n?? kernels/generated.py"
    assert base["installed"] == base["requirements"] == [f"tiny @ {old.as_uri()}"]
    assert (base["build"], base["torch_version"]) == ("./build.sh", TORCH)
    assert absent["detail"].startswith("the install failed") and "404" in absent["detail"]
    assert unbuilt["detail"].startswith("the build failed: error: no ***\nexit status 3")
    table = pq.read_table("out.parquet")
    texts = [str(rows), str(table.schema.metadata), *(log.read_text() for log in (site.home / "logs").iterdir())]
    assert not [text for text in texts if TOKEN in text]
    (difference,) = setup_changes(table[:1], table[1:2])
    assert difference.startswith("tiny: file://") and difference.endswith(new.name)

    matrix["variant"] = variants[:2]
    assert client.submit(matrix, reuse="out.parquet").table()["reused_from"].null_count == 2  # it has other rivals
    client.get_run().save("pair.parquet")
    assert client.submit(matrix, reuse="pair.parquet").table()["reused_from"].null_count == 0

    # The worker's processes and the runs' hold on them outlast any pruning.
    monkeypatch.setenv("FARM_CACHE_GB", "0")
    assert cache.prune()
    assert len(list(site.home.glob("builds/*/ready.json"))) == 2

    site.write("value.txt", "VALUE = 'mended'")
    case = find_case(Path("out.parquet"), new_row["case_id"], None, print)
    with pytest.raises(BadInput, match="Add --setup"):
        run_case(case, None, False, [], print, print)
    assert run_case(case, None, False, [], print, print, may_set_up=True) == 0
    assert (site.folder / "loads.log").read_text().splitlines()[-1] == "2 mended mended"


def test_the_device_serves_others_during_a_build_and_a_failure_is_tried_once_until_retry(running_site, client):
    site = running_site
    site.copy("naps.py")
    git(site.folder, "init", "-q")
    build = "cd $TEST_FOLDER; echo >> tries.log; until [ -e gate.log ]; do sleep 0.05; done; exit 1"
    # With an interpreter of its own, it is left to the worker.
    variant = f"variant = [{{ name = 'a', python = '{sys.executable}', build = '{build}' }}]"
    building = client.get_run(site.submit(variant + naps(4), "--priority", "high", env={"FARM_USER": "other"}))
    until((site.folder / "tries.log").exists)
    until(lambda: "Building" in (client.workers()[0]["note"] or ""))
    assert {row["status"] for row in site.collect(site.submit(naps(5, seconds=0.1)))} == {"ok"}
    (site.folder / "gate.log").touch()
    assert building.table()["detail"].to_pylist() == ["the build failed: exit status 1\n"] * 4
    assert (site.folder / "tries.log").read_text() == "\n"

    # It ends with its run, and starts afresh if that is retried.
    (site.folder / "gate.log").unlink()
    building.retry(force=True)
    until(lambda: (site.folder / "tries.log").read_text() == "\n" * 2)
    building.cancel(force=True)
    until(lambda: any("ended an install or a build" in log.read_text() for log in site.home.glob("logs/*.log")))
    (site.folder / "gate.log").touch()
    building.retry(force=True)
    assert building.table()["detail"].to_pylist() == ["the build failed: exit status 1\n"] * 4
    assert (site.folder / "tries.log").read_text() == "\n" * 3


def test_the_workers_packages_stay_where_they_will_do(home, tmp_path, monkeypatch):
    wheels = tmp_path / "wheels"
    for package in [("torch", "99"), ("pinned", "2"), ("greedy", "1", "torch>=99"), ("user", "1", "torch", "below")]:
        wheel(wheels, *package)
    for package in [("below", "1", "pinned==1"), ("pinned", "1")]:  # as torch pins Triton
        zipfile.ZipFile(wheel(tmp_path / "unlisted", *package)).extractall(tmp_path / "path")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(tmp_path / "path"), os.getenv("PYTHONPATH")])))
    env = tuple(from_folder(wheels).items())
    found = prepared(Setup(("user", "Pinned==2.*", "below"), env=env))
    assert found.installed == ("below==1", "pinned==2", "user==1")
    code = "import below, pinned; print(below.VERSION, pinned.VERSION)"
    assert subprocess.check_output([found.python, "-c", code], env=found.variables(os.environ)) == b"1 2\n"
    assert (tmp_path / "path/pinned-1.dist-info").exists()
    with pytest.raises(SetupFailed, match=r"(?s)the install failed: .*torch>=99.*stays unless"):
        prepared(Setup(("greedy",), env=env))
    assert prepared(Setup(("greedy", "torch"), env=env)).installed == ("greedy==1", "torch==99")


def test_a_source_package_is_built_with_the_workers_torch(home, tmp_path):
    made, env = (
        wheel(tmp_path / "unlisted", "native", "1"),
        from_folder(wheel(tmp_path / "wheels", "torch", "99").parent),
    )
    (source := tmp_path / "native-1").mkdir()
    (source / "pyproject.toml").write_text(
        "[build-system]\nrequires = ['torch']\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    )
    (source / "backend.py").write_text(
        "import importlib.metadata, shutil\ndef build_wheel(folder, *_, **__):\n"
        f"    assert importlib.metadata.version('torch') == {TORCH!r}\n"
        f"    shutil.copy({str(made)!r}, folder)\n    return {made.name!r}\n"
    )
    with tarfile.open(tmp_path / "wheels/native-1.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    assert prepared(Setup(("native",), env=tuple(env.items()))).installed == ("native==1",)


def test_an_indexs_secrets_are_not_in_the_installers_message(home, server):
    with pytest.raises(SetupFailed) as failure:
        prepared(Setup((f"tiny @ http://{server}/${{PLACE}}/tiny-1-py3-none-any.whl",), env=(("PLACE", TOKEN),)))
    assert server in str(failure.value) and TOKEN not in str(failure.value)
    env = {"UV_DEFAULT_INDEX": f"http://{server}/none", "UV_FIND_LINKS": f"http://me:{TOKEN}a@{server}/{TOKEN}b/"}
    with pytest.raises(SetupFailed) as failure:
        prepared(Setup(("tiny",), env=tuple(env.items())))
    assert server in str(failure.value) and TOKEN not in str(failure.value)


def test_a_build_that_is_killed_halfway_is_done_afresh_and_once(home, tmp_path):
    log = tmp_path / "log"
    command = f"test ! -e half; touch half; echo $$ >> {log}; test $(wc -l < {log}) -gt 1 || sleep 600"
    code = f"""if True:
        from contextlib import ExitStack
        from farm.sources.bundle import pack
        from farm.sources.setups.preparing import *
        prepare(Setup(build={command!r}), pack({{'a': b''}}), Attempt(print, 'first'), ExitStack())"""
    with subprocess.Popen([sys.executable, "-c", code]) as first:
        shell = psutil.Process(int(until(lambda: log.exists() and log.read_text())))
        family = [shell, *until(shell.children)]
        first.kill()
    with ThreadPoolExecutor(3) as others:
        assert len(set(others.map(lambda _: prepared(Setup(build=command), {"a": b""}), range(3)))) == 1
    assert len(log.read_text().split()) == 2
    assert not [one for one in family if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]
    with pytest.raises(SetupFailed, match="killed 3 times"):
        prepared(Setup(build="kill -9 $$"), {"a": b""})


@pytest.mark.parametrize(
    ("command", "headline"),
    [("echo one; echo two; exit 2", "two$"), ("mkae all", "mkae: .*not found"), ("./a", "Unix line ends$")],
)
def test_a_failed_builds_first_line_has_its_cause(home, command, headline):
    with pytest.raises(SetupFailed, match=f"(?m)^the build failed: .*{headline}"):
        prepared(Setup(build=command), {"a": b"#!/bin/sh\r\n"})


def test_a_build_ends_with_its_time_or_its_submitter(home, tmp_path, monkeypatch):
    setup, attempt = Setup(build=f"echo $$ > {tmp_path}/pid; exec sleep 600"), Attempt(print)
    with ThreadPoolExecutor(1) as thread, closing(attempt):
        building = thread.submit(prepared, setup, {"a": b""}, attempt)
        pid = int(until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    assert isinstance(building.exception(), CancelledError) and not psutil.pid_exists(pid)
    monkeypatch.setenv("FARM_BUILD_TIMEOUT", "0.5")
    with pytest.raises(SetupFailed, match="it took over"):
        prepared(setup, {"a": b""})


def test_long_builds_hold_up_no_install_and_a_third_says_that_it_waits(home, tmp_path):
    notes = []
    attempt, tiny = Attempt(notes.append), wheel(tmp_path, "tiny", "1")
    with ThreadPoolExecutor(3) as threads, closing(attempt):
        for number in range(3):
            threads.submit(prepared, Setup(build=f"exec sleep 60{number}"), {"a": b""}, attempt)
        until(lambda: sorted(note.split()[0] for note in notes) == ["Building", "Building", "Waiting"])
        assert prepared(Setup((f"tiny @ {tiny.as_uri()}",))).installed


def test_pruning_takes_the_least_recently_used_and_nothing_in_use(home, monkeypatch):
    def made(kind, letter, age_s):
        with cache.Entry(kind, letter * 32) as entry:
            (entry.path / "locked").mkdir(parents=True)
            (entry.path / "locked/data").write_bytes(os.urandom(10**6))
            (entry.path / "locked").chmod(0o500)
        os.utime(home / "locks" / f"{kind}-{letter * 32}", (10**9 - age_s,) * 2)
        return entry.path

    def left():
        return "".join(sorted(path.name[0] for path in paths if path.exists()))

    paths = [made("environments", "a", 4), made("sources", "b", 3), made("builds", "c", 1), made("sources", "d", 2)]
    (foreign := home / "builds/mine").mkdir()
    monkeypatch.setenv("FARM_CACHE_GB", "0.0035")
    with cache.Entry("environments", "a" * 32):
        assert cache.prune() and left() == "acd"
        monkeypatch.setenv("FARM_CACHE_GB", "0")
        assert not cache.prune(pause_s=3600) and left() == "acd"
        assert cache.prune() and left() == "a"
    assert cache.prune() and left() == ""
    cache.Entry("sources", "e" * 32).close()
    cache.prune()
    assert foreign.exists() and [path.name for path in (home / "locks").iterdir()] == ["pruning"]
    monkeypatch.setenv("FARM_CACHE_GB", "20G")
    with pytest.raises(BadInput, match="FARM_CACHE_GB"):
        cache.prune()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        *(
            ({"requirements": [text]}, "NAME @ URL")
            for text in ("-r all.txt", "./x.whl", "x.whl", "x @ ./x", "a=1", "a\nb", f"git+https://{TOKEN}@host/x")
        ),
        ({"requirements": [3]}, "must be text"),
        ({"variant": [{"name": "a", "build": ["make"]}]}, "must be text"),
        ({"bench": [{"benchmark": "b", "build": "make"}]}, "belongs at the top"),
    ],
)
def test_bad_setups_are_named(keys, words):
    with pytest.raises(BadInput, match=words) as error:
        matrix_from(*read_mapping({"bench": [{"benchmark": "b"}]} | keys))
    assert TOKEN not in str(error.value)
