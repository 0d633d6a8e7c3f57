"""The `perf_report` plots of a script, and the calls that it times beside them."""

import json
import subprocess
import textwrap
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import farm
from farm.client.repro import find_case
from made_up import farm as command
from timed_scripts import named, script, statuses


def test_a_secret_among_the_arguments_is_given_to_a_plot_and_shown_nowhere(site, client):
    text = """
        from torch.utils.benchmark import Timer
        secret = sys.argv.pop()

        @perf_report(Benchmark(["url"], [f"a/{secret}"], "way", ["right", "fails"], ["a", "b"], "plot", {}))
        def line(url, way, given):
            print(given)
            return len(given) + len(url) if way == "right" else int(given)
        line.run(given=secret)
        Timer(label=secret, description=secret, sub_label=f"n=1 given={secret} token=made_up_here").timeit(1)
    """
    site.write("leaky.py", script(text))
    site.write("fails.py", script("perf_report, int(sys.argv[2])"))
    arguments = ["--hf-token", secret := "hf_0123456789"]
    client.submit("leaky.py", args=arguments).save("leaky.parquet")
    right, fails, timer = rows = site.rows("leaky.parquet")
    assert (right["value"], fails["status"], timer["status"]) == (2 * len(secret) + 2, "error", "ok")
    assert json.loads(timer["params"]) == {"n": 1, "given": "***", "token": "***"}
    with pytest.raises(farm.errors.BadInput, match=r"'\*\*\*'"):
        client.submit("fails.py", args=arguments)
    texts = [str(rows), str(pq.read_schema("leaky.parquet").metadata), site.call("workers", "logs").stdout]
    assert not [text for text in texts if secret in text]


def test_a_plot_that_makes_its_output_folder_is_reused_at_once(site, client):
    text = """
        @perf_report(Benchmark(["n"], [1], "way", ["a"], ["a"], "plot", {}))
        def line(n, way):
            return 1
        (folder := Path("plots").resolve()).mkdir(exist_ok=True)
        line.run(save_path=str(folder))
    """
    site.write("tidy.py", script(text))
    client.submit("tidy.py").save("tidy.parquet")
    (row,) = client.submit("tidy.py", reuse="tidy.parquet").table().to_pylist()
    assert row["reused_from"]


def test_a_line_that_catches_the_error_of_its_only_timed_call_has_that_error(site, client):
    text = """
        @perf_report(Benchmark(["n"], [1], "way", ["alone", "with_another"], ["a", "b"], "plot", {}))
        def line(n, way):
            try:
                return do_bench(lambda: 1 / 0)
            except ZeroDivisionError:
                return 0 if way == "alone" else do_bench(int)
        line.run()
    """
    site.write("caught.py", script(text))
    alone, with_another = client.submit("caught.py").table().to_pylist()
    assert (alone["status"], with_another["status"]) == ("error", "ok") and "ZeroDivisionError" in alone["detail"]


def test_against_finds_a_plot_that_has_moved_and_a_script_that_no_longer_times(site, client):
    plots = """
        from triton.testing import Benchmark, perf_report
        for name, ms in {}.items():
            perf_report(Benchmark(["n"], [1], "way", ["a"], ["a"], name, {{}}, ylabel="ms"))(lambda n, way: ms).run()
    """
    calls = "from triton.testing import do_bench\ndo_bench(int)\n"
    earlier = {"plots": textwrap.dedent(plots.format({"gone": 8, "kept": 2})), "idle": calls, "old": calls}
    later = {"plots": textwrap.dedent(plots.format({"kept": 8})), "idle": "print()", "typo": calls + "def (:"}
    git = ["git", "-C", "moved", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for name, text in earlier.items():
        site.write(f"moved/{name}.py", text)
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *step], check=True)
    for name, text in later.items():
        site.write(f"moved/{name}.py", text)
    (site.folder / "moved/old.py").unlink()
    client.submit("moved", against="HEAD").save("moved.parquet")
    found = json.loads(command("compare", "moved.parquet", "--format", "json", expect=1).stdout)
    assert sorted((case["benchmark"], case["verdict"]) for case in found) == [
        ("gone", "missing"),
        ("idle", "broken"),
        ("idle", "missing"),
        ("kept", "slower"),
        ("old", "missing"),
        ("typo", "inconclusive"),  # the base is given it too
    ]
    kept = next(row["case_id"] for row in site.rows("moved.parquet") if row["benchmark"] == "kept")
    site.write("moved/plots.py", textwrap.dedent(plots.format({"added": 1, "other": 1, "kept": 2})))
    assert find_case(Path("moved.parquet"), kept, None, print).attribute == "perf_report_main_3"


def test_a_plot_is_imported_by_the_worker_while_it_is_submitted_and_only_once(site):
    text = """
        in_worker = "farm_workers" in sys.modules
        note("imports", in_worker)
        note("imported", 1) if in_worker else wait_for("imported")

        @perf_report(Benchmark(["n"], [1, 2], "way", ["twice"], ["Twice"], "plot", {}, ylabel="ms"))
        def bench(n, way):
            return n + 0 * (do_bench(lambda: time.sleep(0.001)) + do_bench(lambda: time.sleep(0.01)))

        bench.run(save_path="plots")
    """
    site.write("plot.py", script(text))
    rows = farm.run("plot.py", output="plot.parquet").to_pylist()
    assert sorted((site.folder / "imports").read_text().split()) == ["False", "True"]
    assert [[min(samples) >= 10_000 for samples in row["calls_us"]] for row in rows] == [[False, True]] * 2
    assert (site.folder / "plot-files/plots/plot.csv").read_text() == "n,Twice (ms)\n1,1.000000\n2,2.000000\n"


def test_calls_beside_a_plot_are_cases_too_and_submitting_times_none(site, client):
    text = """
        @perf_report(Benchmark(["n"], [int(sys.argv[1])], "way", ["line"], ["line"], "plot", {}))
        def bench(n, way):
            return n

        bench.run()
        alone_ms = do_bench(lambda: note("timed in a worker", "farm_workers" in sys.modules))
    """
    site.write("mixed.py", script(text))
    rows = client.submit("mixed.py", args=["5"]).table().to_pylist()
    assert named(rows) == [("plot", "line", {"n": 5}), ("mixed", "alone", {})]
    assert statuses(rows) == {"line": "ok", "alone": "ok"}
    assert set((site.folder / "timed in a worker").read_text().split()) == {"True"}
