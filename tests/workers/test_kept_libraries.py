"""A worker that stays up keeps a script's libraries imported, which changes nothing that the script sees."""

import json
import os

import pytest

from sites import until

NOTING = """
import os, time
time.sleep(999 * os.path.exists(os.environ["TEST_FOLDER"] + "/hang"))
with open(os.environ["TEST_FOLDER"] + "/imports.log", "a") as log:
    print(__name__, file=log)
"""
# The first two have the names of libraries that are kept.
LIBRARIES = {
    "transformers": "import json, random; random.random(); os.environ.copy()\n"
    'SIZE = int(os.environ.get("HEAVY_SIZE", getattr(json.dumps, "size", 1)))',
    "networkx": "import threading; (thread := threading.Thread(None, time.sleep, args=[999], daemon=True)).start()",
    "other": "",
    "patching": "import json; json.dumps = (lambda old: lambda *a, **k: old(*a, **k))(json.dumps); json.dumps.size = 9",
    "setting": "os.environ['HEAVY_SIZE'] = '6'",
}
WHOLE = """
{}
import transformers
import own
from triton.testing import do_bench
for size in [transformers.SIZE * own.FACTOR]:
    do_bench(lambda: [0] * size)
"""
PLOT = """
import os
import transformers
import own
from triton.testing import Benchmark, do_bench, perf_report

sizes = [transformers.SIZE * own.FACTOR, int(os.environ.get("last_size".upper(), 100))]

@perf_report(Benchmark(["size"], sizes, "way", ["list"], ["list"], "sizes", {}))
def plot(size, way):
    do_bench(lambda: [0] * size)
    return transformers.SIZE * own.FACTOR

plot.run()
"""


class Project:
    def __init__(self, site, number):
        self.site, self.folder, self.script = site, f"project{number}", f"project{number}/bench.py"
        self.write("own.py", "FACTOR = 2")

    def write(self, name, text):
        self.site.write(f"{self.folder}/{name}", text)

    def run(self, *options, env=None):
        """The sizes of its rows, and the libraries that were imported meanwhile."""
        log = self.site.write("imports.log", "")
        self.site.farm("run", self.script, "-o", "out.parquet", *options, env=env)
        imported, self.rows = log.read_text().split(), self.site.rows("out.parquet")
        assert {row["status"] for row in self.rows} == {"ok"}
        return [json.loads(row["params"])["size"] for row in self.rows], imported

    def warm(self, text):
        self.write("bench.py", text)
        sizes, _ = self.run()
        until(lambda: any(f"{self.script} imported\n" in log.read_text() for log in self.site.home.glob("logs/*")))
        return sizes


@pytest.fixture(scope="module")
def site(module_site):
    for name, text in LIBRARIES.items():
        module_site.write(f"site-packages/{name}.py", f"{NOTING}{text}")
    paths = [str(module_site.folder / "site-packages"), os.environ.get("PYTHONPATH")]
    module_site.env |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONDONTWRITEBYTECODE": "1"}
    module_site.env["TORCH_EXTENSIONS_DIR"] = str(module_site.folder / "extensions")
    module_site.call("workers", "start", "--cpus", "1")
    return module_site


@pytest.fixture
def project(site):
    return Project(site, len(list(site.folder.glob("project*"))))


def test_only_known_libraries_that_survive_a_fork_are_kept_and_never_the_users_code(project):
    assert project.warm(WHOLE.format("import networkx, other") + "assert networkx.thread.is_alive()") == [2]
    project.write("own.py", "FACTOR = 3")
    assert project.run() == ([3], ["networkx", "other"])

    for _ in range(2):  # a second run would have whatever the first had kept
        project.write("bench.py", WHOLE.format("import networkx, other, os; os.environ['HEAVY_SIZE'] = '4'"))
        assert project.run()[0] == [12]


@pytest.mark.parametrize(("first", "size"), [("patching", 18), ("setting", 12)])
def test_a_library_that_sets_up_a_kept_one_still_comes_first(project, first, size):
    assert project.warm(WHOLE.format(f"import {first}")) == [size]
    assert project.run()[0] == [size]


def test_a_script_draws_the_same_sizes_whatever_was_kept_and_in_repro(project):
    sizes = project.warm(WHOLE.format("import random").replace("own.FACTOR", "random.randrange(10**4)"))
    assert project.run() == (sizes, [])
    assert "by the wall timer" in project.site.farm("repro", "out.parquet", project.rows[0]["case_id"]).stdout


def test_a_worker_finds_the_plots_unless_it_could_find_others_and_sees_an_upgrade(project, site):
    assert project.warm(PLOT) == [2, 100]
    project.write("own.py", "FACTOR = 3")
    hang = site.write("hang", "")  # so that the submitter's own import never ends
    assert project.run() == ([3, 100], [])
    hang.unlink()
    assert project.run(env={"LAST_SIZE": "7"}) == ([3, 7], ["transformers"])

    (site.folder / "out.parquet").rename(site.folder / "earlier.parquet")
    upgraded = site.write("site-packages/transformers.py", f"{NOTING}SIZE = 4")
    try:
        assert project.run("--reuse", "earlier.parquet", env={"LAST_SIZE": "7"})[0] == [12, 7]
        assert [(row["value"], row["reused_from"]) for row in project.rows] == [(12, None)] * 2
    finally:
        upgraded.write_text(f"{NOTING}{LIBRARIES['transformers']}")
