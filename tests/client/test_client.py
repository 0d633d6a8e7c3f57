"""`farm.run` and `farm.Client`, with real servers and workers."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy
import psutil
import pytest
import torch

import farm
from farm.errors import BadInput, TimedOut, Unavailable
from sites import until, visits

EXAMPLES = Path(__file__).parents[2] / "examples"
ECHO = """
import os
from pathlib import Path
import farm

WORD = {word}

@farm.benchmark
def echo(n: int = 0, dtype: "torch.dtype" = None):
    return farm.Inputs(n, dtype)

@echo.provider("says")
def says(n, dtype):
    raise farm.Skip(f"{{WORD}} {{os.getpid()}}")
"""


def table_of(benchmark="b.py:echo", **axes):
    return {"bench": [{"benchmark": benchmark, "axes": axes}]}


def naps(*cases, providers="sleep"):
    return {"bench": [{"benchmark": "naps.py:nap", "providers": providers, "axes": {"case": cases}}]}


def enter(site, patch):
    for name in ("FARM_HOME", "PATH", "TEST_FOLDER"):
        patch.setenv(name, site.env[name])
    patch.delenv("FARM_URL", raising=False)
    patch.chdir(site.folder)
    site.copy("naps.py")


@pytest.fixture
def client(running_site, monkeypatch):
    enter(running_site, monkeypatch)
    with farm.Client() as client:
        yield client


def said(run):
    (row,) = run.rows()
    return tuple(row["detail"].split())


def test_the_example(site):
    done = subprocess.run(
        [sys.executable, "-W", "error::ResourceWarning", EXAMPLES / "library.py"],
        cwd=site.folder,
        env=site.env,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "by hand ok" in done.stdout and "other axis wrong None" in done.stdout
    rows = site.rows("sorting.parquet")
    assert [row["param_size"] for row in rows] == [1024 * 4**step for step in range(len(rows))]
    assert [row["median_us"] >= 500 for row in rows] == [False] * (len(rows) - 1) + [True]
    assert not site.processes()


def test_run_returns_the_files_table_and_leaves_the_process_as_it_was(site, monkeypatch, capfd):
    enter(site, monkeypatch)
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "another_programs")
    of_earlier_tests = set(psutil.Process().children())

    def state():
        handlers = [signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        children = set(psutil.Process().children()) - of_earlier_tests
        return dict(os.environ), gc.get_threshold(), handlers, threading.active_count(), children

    before = state()
    table = farm.run(naps(1), set={"case": range(2, 5), "provider": "quick"}, cpus=1, output="out.parquet")
    assert state() == before
    assert capfd.readouterr() == ("", "")
    assert [(row["param_case"], row["status"]) for row in table.to_pylist()] == [(2, "ok"), (3, "ok"), (4, "ok")]
    assert table.equals(farm.read("out.parquet"))
    assert table.schema.metadata[b"farm.overrides"] == b'["case=2,3,4", "provider=\\"quick\\""]'
    assert not site.processes()


def test_an_interrupted_run_is_cancelled_and_written_but_not_over_a_finished_one(site, monkeypatch):
    enter(site, monkeypatch)
    site.write("hold-2", "")
    finished = (Path(__file__).parents[1] / "stored/format-4/plain.parquet").read_bytes()
    (site.folder / "out.parquet").write_bytes(finished)
    script = f"import farm; farm.run({naps(1, 2, 3)}, cpus=1, output='out.parquet')"
    child = subprocess.Popen([sys.executable, "-c", script], env=site.env, stderr=subprocess.PIPE, text=True)
    until(lambda: len(visits(site)) == 2)
    child.send_signal(signal.SIGINT)
    assert child.communicate()[1].endswith("KeyboardInterrupt\n")
    (beside,) = site.folder.glob("out-*.parquet")
    assert [row["status"] for row in site.rows(beside.name)] == ["ok", "cancelled", "cancelled"]
    assert (site.folder / "out.parquet").read_bytes() == finished
    assert not site.processes()


def test_workers_outlive_the_thread_that_started_them_but_not_the_process(site):
    script = """
        import os, threading, farm
        client = farm.Client()
        thread = threading.Thread(target=client.start_workers, kwargs={"cpus": 1})
        thread.start(), thread.join()
        bench = {"benchmark": "naps.py:nap", "providers": "quick", "axes": {"case": 1}}
        print(client.submit({"bench": bench}).wait(worker_timeout=2).status()["counts"], flush=True)
        os._exit(0)
    """
    site.copy("naps.py")
    done = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], env=site.env, cwd=site.folder)
    assert done == b"{'ok': 1}\n"
    until(site.runs_only_the_server)


def test_a_run_with_no_worker_is_kept_for_a_later_client(site, monkeypatch):
    enter(site, monkeypatch)
    with farm.Client() as client:
        run = client.submit(naps(1, 2))
        with pytest.raises(Unavailable, match="No worker is running"):
            next(run.rows(worker_timeout=0))
        with pytest.raises(TimedOut):
            run.wait(0)
    assert not site.processes()
    with pytest.raises(BadInput, match="closed"):
        run.status()
    with farm.Client() as client:
        assert [one.id for one in client.runs()] == [client.get_run().id] == [run.id]
        assert client.get_run().table(wait=False)["status"].to_pylist() == ["pending"] * 2


def test_rows_come_as_results_do_and_are_those_of_the_file(running_site, client):
    hold = running_site.write("hold-12", "")
    run = client.submit(naps(11, 12, 13, providers=["sleep", "quick"]))
    rows = run.rows()
    early = [next(rows), next(rows)]
    assert [(row["param_case"], row["status"]) for row in early] == [(11, "ok")] * 2
    assert (run.status()["state"], run.status()["counts"]) == ("running", {"ok": 2, "pending": 4})
    hold.unlink()
    streamed = [*early, *rows]
    run.save("out.parquet")
    assert streamed == running_site.rows("out.parquet") == list(run.rows()) == run.table().to_pylist()
    assert run.status() == running_site.status(run.id)


def test_a_cancelled_runs_rows_end_with_the_rest_and_it_can_be_retried(running_site, client):
    hold = running_site.write("hold-22", "")
    run = client.submit(naps(21, 22, 23))
    statuses = []
    for row in run.rows():
        statuses.append(row["status"])
        if row["param_case"] == 21:
            with pytest.raises(BadInput, match="is running"):
                run.remove()
            assert run.cancel() == 2
    assert statuses == ["ok", "cancelled", "cancelled"]
    with pytest.raises(BadInput, match="cancelled"):
        run.extend(naps(24))
    hold.unlink()
    assert run.retry() == 2
    assert run.wait().status()["counts"] == {"ok": 3}
    run.remove()
    with pytest.raises(BadInput, match="removed"):
        run.status()


def test_a_run_grows_by_the_cases_that_it_lacks_with_other_code_and_parameters(client):
    run = client.submit(naps(31, 32))
    seen = []
    for row in run.rows():
        seen.append((row["benchmark"], row["params"], row["status"]))
        if len(seen) == 2:
            assert [run.extend(naps(32, 33)), run.extend(naps(33))] == [1, 0]
            assert run.extend(table_of(n=5), files={"b.py": ECHO.format(word=1)}) == 1
    assert seen[2:] == [("nap", '{"case":33}', "ok"), ("echo", '{"n":5}', "skipped")]
    assert run.table().select(["param_case", "param_n"]).to_pydict() == {
        "param_case": [31, 32, 33, None],
        "param_n": [None, None, None, 5],
    }


def test_code_and_data_can_be_given_as_text(running_site, client):
    running_site.write("b.py", ECHO.format(word="'disk'"))
    files = {"b.py": "from pkg import word\n" + ECHO.format(word="word"), "pkg/data.bin": b"given"}
    files["pkg/__init__.py"] = (
        "from pathlib import Path\nword = (Path(__file__).parent / ('da' + 'ta.bin')).read_text()"
    )
    matrix = running_site.write("m.toml", '[[bench]]\nbenchmark = "b.py:echo"')
    for given in (table_of(), table_of("b:echo"), matrix):
        assert said(client.submit(given, files=files))[0] == "given"
    run = client.submit("own.toml", files=files | {"own.toml": matrix.read_text()})
    assert [(row["source"], row["git_commit"]) for row in run.rows()] == [("b.py:echo", None)]
    assert said(client.submit(matrix))[0] == "disk"


def test_a_dict_takes_pythons_own_values(client):
    axes = {("n", "dtype"): [(numpy.int64(3), torch.bfloat16)]}
    matrix = {"name": "mine", "bench": [{"benchmark": Path("b.py:echo"), "baseline": None, "axes": axes}]}
    table = client.submit(matrix, files={"b.py": ECHO.format(word=1)}).table()
    assert table["params"].to_pylist() == ['{"dtype":"bfloat16","n":3}']
    assert b'"n,dtype" = [[3, "bfloat16"]]' in table.schema.metadata[b"farm.matrix"]


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (5, {}, "a matrix is a path"),
        ("missing.toml", {}, "unknown matrix"),
        ({"benchs": []}, {}, "^matrix: benchs: unknown key 'benchs'. Did you mean 'bench'"),
        (table_of(n=[object()]), {}, r"^matrix: bench\[1\].axes.n\[1\]: must be a number"),
        (naps(1), {"set": {"cases": [1]}}, "Did you mean 'case'"),
        (naps(1), {"set": ["case=1"]}, "set must map"),
        (naps(1), {"files": {"b.py": ""}}, "would not be used"),
        (table_of(), {"files": {"../b.py": ""}}, "relative path"),
        (table_of(), {"files": {"b.py": Path("b.py")}}, "as its text"),
        (table_of(), {"files": {"b.py": "\ndef f(:"}}, "failed: b.py:2: SyntaxError"),
    ],
)
def test_bad_input_is_named_and_queues_nothing(client, matrix, options, message):
    before = len(client.runs())
    with pytest.raises(BadInput, match=message):
        client.submit(matrix, **options)
    assert len(client.runs()) == before


def test_the_same_code_keeps_its_process_but_sees_every_change(running_site, client):
    data, flag = running_site.write("outside/word.txt", "one"), running_site.folder / "outside" / "flag"
    own, installed = (
        running_site.write("outside/own.py", "A = 'a'"),
        running_site.write("site-packages/lib.py", "B = 'b'"),
    )
    head = f"""
import ctypes, os, sys
sys.dont_write_bytecode = True
getattr(sys, "path").extend([{str(own.parent)!r}, {str(installed.parent)!r}])
by_c = os.pread(ctypes.CDLL(None).open({bytes(data)!r}, 0), 9, 0).decode()
"""
    word = "by_c + __import__('o' + 'wn').A + __import__('l' + 'ib').B"
    code = head + ECHO.format(word=word) + f"if os.path.exists({str(flag)!r}):\n    echo.provider('more')(says)"

    def submit():
        return [tuple(row["detail"].split()) for row in client.submit(table_of(), files={"b.py": code}).rows()]

    ((text, process),) = submit()
    assert (text, submit()) == ("oneab", [("oneab", process)])
    data.write_text("two"), own.write_text("A = 'A'"), flag.touch()
    assert submit() == [("twoAb", process)] * 2
    installed.write_text("B = 'B'")
    assert [(text, other == process) for text, other in submit()] == [("twoAB", False)] * 2


def test_code_that_cannot_be_imported_twice_gets_a_new_process(client):
    code = "import sys\nassert not hasattr(sys, 'registered')\nsys.registered = True" + ECHO.format(word=1)
    first, second = (said(client.submit(table_of(), files={"b.py": code})) for _ in range(2))
    assert first[0] == second[0] == "1" and first[1] != second[1]


def test_rows_after_a_retry_inside_the_loop_are_the_new_ones(running_site, client):
    hold = running_site.write("hold-41", "")
    run = client.submit(naps(*range(41, 141)), set={"provider": ["sleep"]})
    run.cancel()
    hold.unlink()
    statuses = []
    for row in run.rows():
        statuses.append(row["status"])
        if len(statuses) == 1:
            run.retry()
    assert statuses == ["cancelled"] + ["ok"] * 99


def test_a_fault_in_a_first_call_shows_in_every_run(client):
    code = (
        ECHO.format(word=1) + "calls = []\necho.provider('first')(lambda *_: calls.append(0) or 1 / (len(calls) - 1))"
    )
    for _ in range(2):
        (row,) = client.submit(table_of(), set={"provider": "first"}, files={"b.py": code}).rows()
        assert row["detail"].startswith("ZeroDivisionError")
