"""A project's own timing function, named by --timed-by."""

from farm.measuring import warning_texts
from timed_scripts import script


def test_a_timing_function_of_its_own_gets_its_recorded_result_after_a_crash(site, client):
    text = """
        import torch

        def clock(function, size):
            note("clocked", size)
            function()
            return time.time(), torch.ones(size)

        for size in (1, 2**20, 2, 3):
            when, answer = clock(lambda: size == 2 and ctypes.string_at(0), size)
            note("got", f"{size},{when},{len(answer)}")
    """
    site.write("own.py", script(text))
    rows = client.submit("own.py", timed_by=["own:clock"]).table().to_pylist()
    assert [row["status"] for row in rows] == ["ok", "ok", "crashed", "ok"]
    got = [line.split(",") for line in (site.folder / "got").read_text().split()]
    assert got[0] == got[2] and got[4][:2] == ["2", "nan"]
    # A large result is not stored, so the function runs again for it.
    assert (site.folder / "clocked").read_text().split() == ["1", "1048576", "2", "1048576", "3"]


def test_a_timing_function_of_its_own_has_its_model_timed_as_it_runs_it(site, client):
    text = """
        import timeit, torch, torch.utils.benchmark

        class Model(torch.nn.Linear):
            def forward(self, x):
                y = super().forward(x)
                time.sleep(0.001 + 0.004 * (y.dtype == torch.bfloat16) + 0.008 * (not y.requires_grad))
                y.register_hook(lambda _: time.sleep(0.016)) if y.requires_grad else None
                return y

        def clock(model, way):
            assert isinstance(model, Model)
            (model := model.eval())(x := torch.ones(2))
            with torch.autocast("cpu", enabled=way == "cast"), torch.set_grad_enabled(way != "no_grad"):
                y = model(x)
            return y.sum().backward() if way == "backward" else None

        for way in ("plain", "cast", "no_grad", "backward"):
            clock(Model(2, 2), way)
        torch.utils.benchmark.Timer(timer=timeit.default_timer, description="own clock").timeit(1)
    """
    site.write("own.py", script(text))
    *rows, last = client.submit("own.py", timed_by=["own:clock"]).table().to_pylist()
    assert [min(4, row["min_us"] // 4000) for row in rows] == [0, 1, 2, 4]
    assert ["backward" in " ".join(row["warnings"]) for row in rows] == [False, False, False, True]
    assert (last["provider"], last["status"]) == ("own clock", "ok")


def test_a_timing_function_of_its_own_has_each_size_timed_that_it_passes(site, client):
    text = """
        import torch

        def nap(x, ms):
            time.sleep(ms * len(x) / 1e3)

        def clock(function, calls):
            for size, ms in calls:
                function(torch.ones(size), ms=ms)

        warmed_up = clock(nap, [(1, 1), (1, 8), (1, 8), (4, 1)])
        copies = clock(nap, [(1, 1)] * 3)
        rivals = clock(lambda x, ms: ms(), [(1, lambda: 0), (1, lambda: 1)])
        endless = clock(nap, [(size, 0) for size in range(50)])
    """
    site.write("own.py", script(text))
    several, copies, rivals, endless = client.submit("own.py", timed_by=["own:clock"]).table().to_pylist()
    assert [min(2, min(samples) // 4000) for samples in several["calls_us"]] == [0, 2, 1]
    assert several["samples_us"] == several["calls_us"][1] and warning_texts.SEVERAL_WAYS in several["warnings"]
    assert (copies["status"], copies["calls_us"]) == ("ok", None)
    assert len(rivals["calls_us"]) == 2
    assert len(endless["calls_us"]) == 33 and warning_texts.TOO_MANY_WAYS in endless["warnings"]


def test_a_module_that_the_script_never_imports_is_named(site, client):
    site.write("timing.py", "def clock(function): return 1.0")
    site.write("misspelt.py", "import timing\ntiming.clock(print)")
    (row,) = client.submit("misspelt.py", timed_by=["timeing:clock"]).table().to_pylist()
    assert row["status"] == "error" and "Nor did it call timeing:clock" in row["detail"]


def test_what_a_timing_function_does_between_its_calls_counts_where_it_changes_their_time(site, client):
    text = """
        def clock(function, reset):
            for _ in range(5):
                reset()
                function()

        def plan():
            time.sleep(0 if state else 0.02)
            state.append(None)

        def append():
            time.sleep(0.02 if state else 0)
            state.append(None)

        state = []
        planning = clock(plan, state.clear)
        appending = clock(append, state.clear)
        planned = clock(plan, list)
    """
    site.write("own.py", script(text))
    rows = client.submit("own.py", timed_by=["own:clock"]).table().to_pylist()
    assert [row["median_us"] >= 20_000 for row in rows] == [True, False, False]
    assert [warning_texts.OWN_CALLS in row["warnings"] for row in rows] == [True, True, False]
