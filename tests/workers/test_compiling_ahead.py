"""Real compilations, for a played GPU."""

import json
import re
import textwrap

import pytest

from sites import put_on_path, with_eight_gpus


@pytest.fixture
def sweep(site):
    with_eight_gpus(site)
    site.copy("compiles.py")
    site.env |= {"TRITON_CACHE_DIR": str(site.folder / "cache"), "COMPILES_KERNELS": "1"}

    def run(*tables, measure="", expect=0, **env):
        benches = "".join(f'[[bench]]\nbenchmark = "compiles.py:negation"\n{table}\n' for table in tables)
        site.write("matrix.toml", f"measure = {{ max_samples = 3 {measure} }}\n{benches}")
        site.farm("run", "matrix.toml", "--gpus", "0", "-o", "out.parquet", env=env, expect=expect)
        return site.rows("out.parquet"), events_of(site)

    return run


def events_of(site):
    return [json.loads(line) for line in (site.folder / "events.log").read_text().splitlines()]


def one_core_for_graphs(site, busy_until):
    return {
        "TORCHINDUCTOR_CACHE_DIR": str(site.folder / "graphs"),
        "FARM_COMPILE_JOBS": "1",
        "CORES_BUSY_UNTIL": str(busy_until),
        "OWN_CORES": site.home.parent.name,
    }


def pids(events, kind):
    return [event["pid"] for event in events if event["event"] == kind]


def test_later_cases_candidates_and_backward_passes_compile_on_other_cores(site, sweep):
    rows, events = sweep(
        'providers = ["torch", "plain"]\naxes.number = [1, 2, 3, 4]',
        'providers = "tuned"\naxes.number = 5',
        'providers = "backward"\nmodes = "fwd_bwd"\naxes.number = 6',
        SLOW_NUMBER="1",
        COMPILED_MEANWHILE="8",
    )
    assert {(row["status"], row["checked"]) for row in rows} == {("ok", True)}
    (measurer,) = set(pids(events, "launched"))
    compiled = [event for event in events if event["event"] == "compiled"]
    assert len({event["kernel"] for event in compiled}) == len(compiled) == 8
    assert sum(event["pid"] != measurer and event["nice"] == 19 for event in compiled) == 7

    own = [(at, event["event"]) for at, event in enumerate(events) if event["pid"] == measurer]
    first_call_ends = next(at for at, kind in own if kind == "left")
    scouted = [at for at, event in enumerate(events) if event["event"] == "entered" and event["pid"] != measurer]
    assert len(scouted) == 5
    assert max(scouted) < first_call_ends  # so never while something was being timed

    (stored,) = (site.folder / "cache").glob("*/*.autotune.json")
    assert all(times[0] > 0 for _, times in json.loads(stored.read_text())["configs_timings"])
    assert not pids(events, "default benchmarker")


LIBRARIES = {
    "slow_library": "on_import()",  # the scout is first, and IMPORTED_AFTER gives the events that end each import
    "sleeps": "import time; time.sleep(2)",
    "prints": "import os, time; time.sleep(1000 * ('TORCHDYNAMO_DISABLE' in os.environ)); print('x' * 2**19)",
    "raises": "raise ImportError('too old')",
}


@pytest.fixture
def libraries(site):
    for name, code in LIBRARIES.items():
        site.write(f"libraries/site-packages/{name}.py", code)
    put_on_path(site, site.folder / "libraries/site-packages")


@pytest.mark.usefixtures("libraries")
def test_the_scout_and_the_measuring_process_import_a_library_side_by_side(sweep):
    table = 'providers = ["plain", "with_a_library"]\naxes.number = [1, 2, 3, 4]'
    rows, events = sweep(table, IMPORTED_AFTER=json.dumps({"scout": ["importing", 2], "measurer": ["compiled", 4]}))
    assert [row["status"] for row in rows] == ["ok"] * 8
    (measurer,) = set(pids(events, "launched"))
    assert pids(events, "importing")[1] == pids(events, "imported")[1] == measurer
    assert [event["nice"] for event in events if event["event"] == "compiled"] == [0, 19, 19, 19]
    # From the start of its import until the measuring process's, the scout ran none of the benchmark's code.
    begun, joined = (at for at, event in enumerate(events) if event["event"] == "importing")
    assert {event["pid"] for event in events[begun + 1 : joined]} == {measurer}


@pytest.mark.usefixtures("libraries")
def test_graphs_are_compiled_ahead_while_a_library_is_imported(site, sweep):
    rows, events = sweep(
        'providers = ["plain", "graph", "with_a_library"]\naxes.number = [1, 2, 3, 4, 5]',
        **one_core_for_graphs(site, busy_until=0),
        IMPORTED_AFTER=json.dumps({"scout": ["generated", 5], "measurer": ["generated", 5]}),
    )
    assert [row["status"] for row in rows] == ["ok"] * 15
    own, *ahead = (event for event in events if event["event"] == "generated")
    assert [event["nice"] for event in (own, *ahead)] == [0, 19, 19, 19, 19]
    assert own["parent"] not in {event["parent"] for event in ahead}  # their fork server has imported Inductor


@pytest.mark.usefixtures("libraries")
@pytest.mark.parametrize("provider", ["locks", "marks", "prints"])
def test_a_scout_in_the_midst_of_an_import_costs_no_row(sweep, provider):
    rows, _ = sweep(f'providers = ["plain", "{provider}"]\naxes.number = 1', measure=", timeout = 12")
    assert [row["status"] for row in rows] == ["ok", "ok"]


@pytest.mark.usefixtures("libraries")
def test_the_traceback_of_a_failing_import_has_only_the_users_frames(sweep):
    (_, row), _ = sweep('providers = ["plain", "raises"]\naxes.number = 1', expect=1)
    assert row["detail"].startswith("ImportError: too old")
    assert re.findall(r'File ".*?([^/]+)", line', row["detail"]) == ["compiles.py", "compiles.py", "raises.py"]


def test_cases_that_share_one_tuning_compile_only_the_winner_ahead(sweep):
    _, events = sweep('providers = "tuned_once"\naxes.number = [1, 2, 3, 4]', SLOW_NUMBER="2", COMPILED_MEANWHILE="5")
    compiled = [event for event in events if event["event"] == "compiled"]
    assert len(compiled) == 5
    assert [event["nice"] for event in compiled if event["number"] > 2] == [19, 19]


SCRIPTS = {
    # The submitter and the worker both import it. Without the lock, the later may take a candidate from the forks.
    "tests its kernel on import": """
        import compiles, filelock
        with filelock.FileLock(compiles.FOLDER / "lock"):
            tuned_kernel[(1,)](x, 5)
        plot = triton.testing.Benchmark(["n"], [1], "line", ["a"], ["a"], "plot", {})
        triton.testing.perf_report(plot)(lambda n, line: triton.testing.do_bench(x.neg)).run()
    """,
    "runs whole, and finds no child of farm's": """
        import psutil
        triton.testing.do_bench(lambda: (tuned_kernel[(1,)](x, 5), psutil.Process().children() and 1 / 0))
    """,
}


@pytest.mark.parametrize("kind", SCRIPTS)
def test_a_scripts_candidates_compile_side_by_side_with_no_scout(site, sweep, kind):
    imports = "import torch, triton.testing\nfrom compiles import tuned_kernel\nx = torch.ones(16)\n"
    site.write("bench.py", imports + textwrap.dedent(SCRIPTS[kind]))
    env = {"SLOW_NUMBER": "5", "COMPILED_MEANWHILE": "3", "OWN_CORES": site.home.parent.name}
    site.farm("run", "bench.py", "--gpus", "0", "-o", "out.parquet", env=env)
    assert [row["status"] for row in site.rows("out.parquet")] == ["ok"]
    assert [event["nice"] for event in events_of(site) if event["event"] == "compiled"].count(19) == 2
    assert len(pids(events_of(site), "compiled")) == 3
    assert "started a process" not in site.farm("workers", "logs").stdout


def test_a_candidate_that_a_subclass_passes_over_is_not_compiled(site, sweep):
    text = """
        import torch, triton.testing
        from compiles import kernel
        class Choosy(triton.runtime.Autotuner):
            def _bench(self, *args, config, **meta):
                return [1e9] * 3 if config.kwargs["BLOCK"] > 4 else super()._bench(*args, config=config, **meta)
        tuned = Choosy(kernel, kernel.arg_names, [triton.Config({"BLOCK": n}) for n in (2, 4, 8)], [], None, None)
        triton.testing.do_bench(lambda: tuned[(1,)](torch.ones(16), 5))
    """
    site.write("bench.py", textwrap.dedent(text))
    site.farm("run", "bench.py", "--gpus", "0", "-o", "out.parquet")
    assert len(pids(events_of(site), "compiled")) == 2


def test_every_generation_of_a_search_is_scouted(sweep):
    blocks = "{ start = 1, stop = 2048, factor = 2 }"
    rows, events = sweep(f'providers = "searched"\naxes.number = 1\nsearch.cases = 9\ntune.searched.block = {blocks}')
    (measurer,) = set(pids(events, "launched"))
    scouted = {one["block"] for one in events if one["event"] == "entered" and one["pid"] != measurer}
    assert scouted == {json.loads(row["config"])["block"] for row in rows}
    assert len(scouted) == 9


def test_what_goes_wrong_ahead_reaches_no_other_row(sweep):
    rows, _ = sweep(
        'providers = ["needs_its_kernel", "does_not_compile", "plain"]\naxes.number = [1, 2]',
        'providers = "compiles_late"\naxes.number = 3',
        expect=1,
        SLOW_NUMBER="1",
        COMPILED_MEANWHILE="3",
    )
    assert [row["status"] for row in rows] == ["ok", "error", "ok"] * 2 + ["ok"]
    assert "no negative numbers" in rows[1]["detail"].splitlines()[0]
    assert [any("compiled after its first" in one for one in row["warnings"]) for row in rows] == [False] * 6 + [True]
    assert len(rows[-1]["samples_us"]) == 3


def test_compile_time_leaves_out_the_wait_for_the_scout(sweep):
    (row, _), events = sweep('providers = ["plain", "slow_to_scout"]\naxes.number = 1')
    (measurer,) = set(pids(events, "launched"))
    entered, left, *_ = (one["at"] for one in events if one["pid"] == measurer and one["event"] in ("entered", "left"))
    assert 0 < row["compile_s"] < left - entered - 2


@pytest.mark.parametrize("reason", ["the matrix", "no hook"])
def test_compiling_in_line(sweep, reason):
    options = {"measure": ", compile_ahead = false"} if reason == "the matrix" else {"TRITON_LACKS_HOOK": "1"}
    (row,), events = sweep('providers = "plain"\naxes.number = 1', **options)
    assert row["status"] == "ok"
    assert len({event["pid"] for event in events}) == 1
    assert any("compiled in line" in warning for warning in row["warnings"]) == (reason == "no hook")


def test_extensions_of_one_name_build_ahead_and_never_mix(sweep):
    rows, events = sweep('providers = ["torch", "extension"]\naxes.number = [1, 2, 3]')
    assert [(row["status"], row["checked"]) for row in rows] == [("ok", True)] * 6
    assert [event["nice"] == 19 for event in events if event["event"] == "built"] == [True, True, False]


def test_graphs_of_torch_compile_are_compiled_ahead_once_a_core_is_free(site, sweep):
    rows, events = sweep(
        'providers = ["torch", "graph"]\naxes.number = [1, 2, 3, 4, 5, 6, 7]',
        **one_core_for_graphs(site, busy_until=2),
    )
    assert [(row["status"], row["checked"]) for row in rows] == [("ok", True)] * 14
    is_ahead = [event["nice"] == 19 for event in events if event["event"] == "generated"]
    assert is_ahead == [False] * 2 + [True] * 4 + [False]
