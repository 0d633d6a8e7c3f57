"""A worker that stays up keeps a script's libraries imported, which changes nothing that the script sees."""

import json
import os

import pytest

from sites import until

NOTING = """
import os, time
time.sleep(999 * ("HEAVY_HANGS" in os.environ))
with open(os.environ["TEST_FOLDER"] + "/imports.log", "a") as log:
    print(__name__, file=log)
"""
LIBRARIES = {
    "heavy": 'SIZE = int(os.environ.get("HEAVY_SIZE", 1))',
    "patching": "import heavy; heavy.SIZE = 9",
    "threaded": "import threading; (thread := threading.Thread(None, time.sleep, args=[999], daemon=True)).start()",
    "on_threaded": "from threaded import thread",
    "with_kernels": "from triton.testing import do_bench",
}
WHOLE = """
{}
import heavy, own
from triton.testing import do_bench
for size in [heavy.SIZE * own.FACTOR]:
    do_bench(lambda: [0] * size)
"""
PLOT = """
import os
import heavy, own
from triton.testing import Benchmark, do_bench, perf_report

sizes = [heavy.SIZE * own.FACTOR, int(os.environ.get("LAST_SIZE", 100))]

@perf_report(Benchmark(["size"], sizes, "way", ["list"], ["list"], "sizes", {}))
def plot(size, way):
    do_bench(lambda: [0] * size)
    return heavy.SIZE * own.FACTOR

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
    module_site.farm("workers", "start", "--cpus", "1")
    return module_site


@pytest.fixture
def project(site):
    return Project(site, len(list(site.folder.glob("project*"))))


def test_only_libraries_that_survive_a_fork_are_kept_and_never_the_users_code(project):
    imports = "import on_threaded, with_kernels; assert on_threaded.thread.is_alive()"
    assert project.warm(WHOLE.format(imports).replace("    do_bench(", "    with_kernels.do_bench(")) == [2]
    project.write("own.py", "FACTOR = 3")
    assert project.run() == ([3], ["on_threaded", "threaded", "with_kernels"])


@pytest.mark.parametrize(
    ("first", "size"),
    [("import os; os.environ['HEAVY_SIZE'] = '4'", 8), ("import sys; sys.path.insert(0, {fork!r})", 10)],
)
def test_a_script_that_sets_a_library_up_gets_it_anew(project, tmp_path, first, size):
    (tmp_path / "heavy.py").write_text("SIZE = 5")
    assert project.warm(WHOLE.format("")) == [2]
    project.write("bench.py", WHOLE.format(first.format(fork=str(tmp_path))))
    assert project.run()[0] == [size]


def test_a_library_that_is_no_longer_imported_leaves_no_trace(project):
    assert project.warm(WHOLE.format("import patching")) == [18]
    project.write("bench.py", WHOLE.format(""))
    assert project.run()[0] == [2]


def test_a_worker_finds_the_plots_unless_it_could_find_others_and_sees_an_upgrade(project, site):
    assert project.warm(PLOT) == [2, 100]
    project.write("own.py", "FACTOR = 3")
    assert project.run(env={"HEAVY_HANGS": "1"}) == ([3, 100], [])  # so the submitter's own import never ends
    assert project.run(env={"LAST_SIZE": "7"}) == ([3, 7], ["heavy"])

    (site.folder / "out.parquet").rename(site.folder / "earlier.parquet")
    upgraded = site.write("site-packages/heavy.py", f"{NOTING}SIZE = 4")
    try:
        assert project.run("--reuse", "earlier.parquet", env={"LAST_SIZE": "7"})[0] == [12, 7]
        assert [(row["value"], row["reused_from"]) for row in project.rows] == [(12, None)] * 2
    finally:
        upgraded.write_text(f"{NOTING}{LIBRARIES['heavy']}")
