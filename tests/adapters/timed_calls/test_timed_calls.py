"""Scripts that run whole in a worker, where each call that they time becomes a case."""

import gzip
import json
import lzma
import os
import signal
import subprocess
import zipfile

import pyarrow.parquet as pq
import pytest

import farm
from made_up import farm as command
from sites import by_provider, until
from timed_scripts import named, script, statuses


def test_a_folder_runs_each_script_with_its_arguments_and_whatever_it_times_with(site):
    options = ["--timed-by", "timing:time_it", "-o", "out.parquet", "--", "--dtype", "float64"]
    printed = site.farm("run", "cases", *options).stdout
    rows = site.rows("out.parquet")
    assert named(rows) == [
        *(("own_timer", "x.sum", {"size": size}) for size in (1000, 100_000)),
        *(("plain_loop", way, {"m": m, "n": 64, "dtype": "float64"}) for m in (32, 128) for way in ("product", "sum")),
        *(("with_timers.softmax", way, {"n": n}) for n in (64, 256) for way in ("softmax", "by hand")),
    ]
    assert all(row["status"] == "ok" and not row["checked"] and row["median_us"] > 0 for row in rows)
    lines = [line.split() for line in printed.splitlines()]
    product, total = (sum(row["samples_us"]) / len(row["samples_us"]) for row in rows[2:4])
    assert next(float(line[2]) for line in lines if line[:2] == ["32", "64"]) == pytest.approx(product / total, 0.01)
    assert all(any(line[:1] == [first] for line in lines) for first in ("100000", "n=256"))
    assert "by the wall timer" in site.farm("repro", "out.parquet", rows[4]["case_id"]).stdout


def test_a_script_in_another_encoding_has_the_same_cases_or_is_told_the_cause(site, client):
    text = "# größe" + script("""
        for size in (1, 2):
            do_bench(lambda: sum(range(size)))
    """)
    rows = {}
    for encoding in ("utf-8", "cp1252", "utf-16"):
        (site.folder / "saved.py").write_text(text, encoding)
        rows[encoding] = client.submit("saved.py").table().to_pylist()
    assert [params for *_, params in named(rows["utf-8"])] == [{"size": 1}, {"size": 2}]
    assert named(rows["cp1252"]) == named(rows["utf-8"])
    assert "save it as UTF-8" in rows["utf-16"][0]["detail"].partition("\n")[0]
    assert "arguments go after --" in site.call("run", "saved.py", "--sizes", "16", expect=2).stderr


@pytest.mark.parametrize("end", ["", "raise ValueError"])
def test_archives_that_a_script_leaves_open_come_back_whole(site, client, end):
    site.write("logs.py", "import gzip\nlog = gzip.open('log.gz', 'wt')")
    text = f"""
        import lzma, zipfile, logs
        table, archive = lzma.open("table.xz", "wt"), zipfile.ZipFile("all.zip", "w")
        def main():
            own = lzma.open("own.xz", "wt")
            do_bench(lambda: None)
            for file in (table, logs.log, own):
                file.write("whole")
            archive.writestr("a", "whole")
            {end}
        main()
    """
    site.write("archives.py", script(text))
    client.submit("archives.py").save("out.parquet")
    files = site.folder / "out-files"
    unpacked = [lzma.decompress((files / name).read_bytes()) for name in ("table.xz", "own.xz")]
    with zipfile.ZipFile(files / "all.zip") as archive:
        assert [*unpacked, gzip.decompress((files / "log.gz").read_bytes()), archive.read("a")] == [b"whole"] * 4


def test_each_timer_returns_what_its_caller_expects_and_the_files_come_back(site, client):
    site.write("project/harness/deep.py", "def measure(timer, f):\n    return timer(f, quantiles=[0.5, 0.2, 0.8])")
    site.write("project/data/all.csv", "earlier\n")
    site.write("project/bench/sizes/a.txt", "7")
    text = """
        import atexit, json, statistics, threading
        from torch.utils import benchmark
        sys.path.insert(0, str(Path(__file__).parents[1]))
        from harness.deep import measure

        def own(function, seconds):
            function(seconds)
            return {"ms": 123.0, "inner": do_bench(lambda: None) > 0}

        nap = lambda: time.sleep(0.002)
        got = {"deep": measure(do_bench, nap)}
        got["graph"] = do_bench_cudagraph(nap, return_mode="all")
        got["own"] = own(time.sleep, 0.002)
        for way, options in (("timeit", [5]), ("blocked_autorange", []), ("adaptive_autorange", [])):
            timer = benchmark.Timer("nap()", globals={"nap": nap}, description=way)
            got[way] = getattr(timer, way)(*options).median
        got["argv"], got["size"] = [__name__, *sys.argv[1:3]], Path(sys.argv[1], "a.txt").read_text()
        json.dump(got, open("got.json", "w"))
        left_open = (Path(__file__).parent / "../data/all.csv").open("a")
        left_open.write("later\\n")
        atexit.register(print, "goodbye", sys.argv.pop(), file=sys.stderr)
        threading.Timer(0.05, lambda: {"late": do_bench(nap)}).start()
    """
    site.write("project/bench/run.py", script(text))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("project/bench")
        run = client.submit("run.py", args=["sizes", "$HOME *", "--token=hf_01234567"], timed_by=["__main__:own"])
    run.save("out.parquet")
    rows, files = by_provider(site.rows("out.parquet")), site.folder / "out-files"
    got = json.loads((files / "bench/got.json").read_text())
    assert list(rows) == ["deep", "graph", "own", "timeit", "blocked_autorange", "adaptive_autorange", "late"]
    assert all(row["median_us"] >= 2000 for row in rows.values())
    assert got["deep"] == pytest.approx([rows["deep"][f"{name}_us"] / 1e3 for name in ("median", "p20", "p80")], 1e-3)
    assert got["graph"] == pytest.approx([sample / 1e3 for sample in rows["graph"]["samples_us"]], 1e-3)
    assert all(got[way] == pytest.approx(rows[way]["median_us"] / 1e6, 1e-3) for way in list(rows)[3:6])
    assert got["own"] == {"ms": 123.0, "inner": True}
    assert (got["argv"], got["size"]) == (["__main__", "sizes", "$HOME *"], "7")
    assert (files / "data/all.csv").read_text() == "earlier\nlater\n"
    assert (site.folder / "project/data/all.csv").read_text() == "earlier\n"
    assert (
        [output.printed for output in run.outputs()] == [(files / "run.out").read_text()] == ["goodbye --token=***\n"]
    )
    assert json.loads(pq.read_schema("out.parquet").metadata[b"farm.script"])["arguments"][2] == "--token=***"

    (files / "notes.txt").write_text("mine")
    run.save("out.parquet")
    assert not (site.folder / "out-files-2").exists()
    (files / "data/all.csv").write_text("edited")
    run.save("out.parquet")
    assert [(files / name).read_text() for name in ("notes.txt", "data/all.csv")] == ["mine", "edited"]
    assert (site.folder / "out-files-2/data/all.csv").read_text() == "earlier\nlater\n"


def test_a_crash_a_hang_or_an_error_costs_one_row_and_a_retry_times_only_those(site, client):
    text = """
        def work(way):
            note("called", way)
            if not (HERE / "mended").exists():
                {"crashes": lambda: ctypes.string_at(0), "hangs": lambda: time.sleep(999), "raises": lambda: 1 / 0,
                 "exits": lambda: os._exit(3)}.get(way, int)()

        for way in ("first", "crashes", "hangs", "raises", "exits", "last"):
            with open("times.csv", "a") as file:
                print(way, do_bench(lambda: work(way), return_mode="median"), file=file)
        try:
            do_bench(lambda: {}["expected"])
        except KeyError:
            print("caught")
    """
    site.write("faults.py", script(text))
    run = client.submit("faults.py", timeout=2)
    rows = list(run.rows())
    assert [row["status"] for row in rows] == ["ok", "crashed", "timeout", "error", "crashed", "ok", "error"]
    assert "ZeroDivisionError" in rows[3]["detail"] and str(site.home) not in rows[3]["detail"]
    (output,) = run.outputs()
    times = dict(line.split() for line in output.files["times.csv"].decode().splitlines())
    assert output.files["times.csv"].count(b"\n") == len(times) == 6 and output.printed == "caught\n"
    assert float(times["first"]) == pytest.approx(rows[0]["median_us"] / 1e3, abs=1e-5) and times["hangs"] == "nan"
    called = (site.folder / "called").read_text().split()
    assert "first" not in called[called.index("crashes") :] and called.count("crashes") == called.count("hangs") == 1

    site.write("mended", "")
    site.write("called", "")
    assert run.retry() == 5
    again = run.table().to_pylist()
    assert [row["case_id"] for row in again] == [row["case_id"] for row in rows]
    assert [row["status"] for row in again] == ["ok"] * 6 + ["error"]
    assert set((site.folder / "called").read_text().split()) == {"crashes", "hangs", "raises", "exits"}
    assert b"nan" not in run.outputs()[0].files["times.csv"]
    assert run.status()["counts"] == {"ok": 6, "error": 1}


def test_a_script_goes_on_with_what_its_calls_leave_behind_and_with_nothing_else(site, client):
    text = """
        import random, weakref, numpy.random, torch

        def draw():
            return random.random(), numpy.random.rand(), torch.rand(()).item()

        def run_out_of_memory():
            x = torch.ones(1)
            held.append(weakref.ref(x))
            do_bench(lambda: x + bytearray(2**62))

        made, held = [], []
        first_ms = do_bench(lambda: made.append(draw()))
        note("drawn", hash(draw()))
        crashes_ms = do_bench(lambda: ctypes.string_at(0))
        assert made
        try:
            run_out_of_memory()
        except MemoryError:
            pass
        print("freed" if held[0]() is None else "held")
    """
    site.write("needs.py", script(text))
    run = client.submit("needs.py")
    assert [row["status"] for row in run.table().to_pylist()] == ["ok", "crashed", "oom"]
    assert run.outputs()[0].printed == "freed\n"
    drawn = (site.folder / "drawn").read_text().split()
    assert drawn == drawn[:1] * 3  # where the first call was timed, left out, and made once


def test_a_script_that_cannot_take_nan_still_goes_on_after_a_call_that_failed(site, client):
    text = """
        for way in ("fails", "works"):
            print(way, int(do_bench(lambda: way == "fails" and 1 / 0, return_mode="min")))
    """
    site.write("rounds.py", script(text))
    run = client.submit("rounds.py")
    assert statuses(run.table().to_pylist()) == {"fails": "error", "works": "ok"}
    notice, *lines = run.outputs()[0].printed.splitlines()
    assert "NaN" in notice and lines == ["fails 999999999", "works 0"]


def test_rows_stream_and_another_worker_goes_on_where_a_killed_one_was(site, client):
    text = """
        for step in (1, 2):
            note("pids", os.getpid())
            do_bench(lambda: note("steps", step))
            wait_for("go")
    """
    site.write("slow.py", script(text))
    run = client.submit("slow.py")
    rows = run.rows(worker_timeout=120)
    assert next(rows)["param_step"] == 1 and run.status()["state"] != "finished"
    os.kill(client.workers()[0]["pid"], signal.SIGKILL)
    site.write("steps", "")
    until(lambda: len(set((site.folder / "pids").read_text().split())) == 2)
    site.write("go", "")
    assert [(row["param_step"], row["status"]) for row in rows] == [(2, "ok")]
    assert set((site.folder / "steps").read_text().split()) == {"2"}


def test_a_script_that_fails_by_itself_has_a_row_that_says_why(site, client):
    site.write("bad/a_stops.py", script("do_bench(int)\nraise ValueError('no such size')\ndo_bench(str)"))
    site.write("bad/b_exits.py", script("print('give me --dtype')\nsys.exit(2)\ndo_bench(int)"))
    site.write("bad/c_idles.py", script("if 'no GPU':\n    sys.exit()\ndo_bench(int)"))
    fault = "import farm.measuring.devices as d\ndo_bench(int)\nd.Device.fault = lambda _: 'an illegal address'"
    site.write("bad/d_hides_a_fault.py", script(fault))
    stops, timed, exits, idles, hides, _ = client.submit("bad").table().to_pylist()
    assert timed["status"] == "ok"
    assert [(row["provider"], row["status"]) for row in (stops, exits, idles)] == [("script", "error")] * 3
    assert stops["detail"].startswith("ValueError: no such size") and "give me --dtype" in exits["detail"]
    assert "--timed-by" in idles["detail"]
    assert hides["status"] == "crashed" and "an illegal address" in hides["detail"]


def test_the_scripts_of_a_folder_run_on_several_workers_at_once(site, client):
    for own, other in ("ab", "ba"):
        site.write(f"pair/{own}/bench.py", script(f"note('{own}', 1)\nwait_for('{other}')\ndo_bench(int)"))
    client.start_workers(cpus=1)
    rows = client.submit("pair", timeout=20).table().to_pylist()
    assert [(row["benchmark"], row["status"]) for row in rows] == [("a.bench", "ok"), ("b.bench", "ok")]
    assert rows[0]["worker"] != rows[1]["worker"]


def test_against_gates_each_call_though_the_script_was_edited(site):
    text = """
        import numpy
        for size in numpy.random.randint(1, 10**6, 2):
            kept_ms = do_bench(lambda: time.sleep(0.002))
            changed_ms = do_bench(lambda: time.sleep({}))
    """
    site.write("repository/bench.py", script(text.format(0.002)))
    git = ["git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *step], check=True)
    site.write("repository/bench.py", "import json\nUNUSED = 5\n" + script(text.format(0.05)))
    farm.run("repository/bench.py", against="HEAD", output="both.parquet")
    found = command("compare", "both.parquet", "--threshold", "300%", "--format", "json", expect=1).stdout
    verdicts = sorted((case["provider"], case["verdict"]) for case in json.loads(found))
    assert verdicts == [("changed", "slower")] * 2 + [("kept", "same")] * 2
    assert "drift 2%" in command("compare", "both.parquet", expect=1).stdout  # the variants did not alternate


@pytest.mark.gpu
def test_on_a_gpu_a_timer_includes_the_host_and_do_bench_gives_that_time_beside_its_own(site):
    text = """
        import torch
        from torch.utils import benchmark
        x = torch.ones(8, device="cuda")
        late = lambda: (time.sleep(0.0005), x + 1)
        gpu_only_ms = do_bench(late)
        benchmark.Timer("late()", globals={"late": late}, description="timer").blocked_autorange()
    """
    site.write("late.py", script(text))
    printed = site.farm("run", "late.py", "--gpus", "0", "-o", "late.parquet").stdout
    alone, timer = pq.read_table("late.parquet").to_pylist()
    assert alone["median_us"] < 50 < alone["with_launches_us"] and timer["median_us"] > 500
    assert "(with launches)" in " ".join(printed.split())
