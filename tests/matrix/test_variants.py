"""`[[variant]]` and `--against`, from a repository of the user's own whose package is installed in editable mode."""

import itertools
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import closing
from pathlib import Path

import pytest

from farm.adapters.modules import Location
from farm.sources.bundle import unpack
from farm.sources.resolve import resolve
from farm.sources.revisions import resolve_at
from sites import Site, put_on_path

BENCH = """
    import os, sys, farm
    from kernels import speed

    @farm.benchmark
    def napping(n: int = 1):
        with open(os.environ["TEST_FOLDER"] + "/loads.log", "a") as log:
            print(speed.SECONDS, os.getpid(), sys.prefix, os.environ.get("FLAVOUR"), file=log)
        import torch
        return farm.Inputs(torch.ones(n))

    napping.reference("ours")(speed.nap)
"""
SPEED = "import time\nSECONDS = {}\ndef nap(x):\n    time.sleep(SECONDS)\n    return x + 1\n"
# As scikit-build-core and meson-python install one: a finder that comes before sys.path.
FINDER = """
    import sys, importlib.machinery
    class Editable:
        def find_spec(self, name, path=None, target=None):
            homes = {{"kernels": {source!r}, "kernels.speed": {source!r} + "/kernels"}}
            return importlib.machinery.PathFinder.find_spec(name, [homes[name]]) if name in homes else None
    sys.meta_path.insert(0, Editable())
"""
MATRIX = '[[bench]]\nbenchmark = "benchmarks/bench.py:napping"\nmeasure.max_samples = 10\n'


def git(site, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.check_output(command, cwd=site.folder, text=True).strip()


@pytest.fixture(scope="module")
def running_site(redis_program):
    """Its worker has the editable install too."""
    with tempfile.TemporaryDirectory(prefix="farm-test-") as folder, closing(Site(Path(folder), redis_program)) as site:
        finder = site.write("../installed/sitecustomize.py", FINDER.format(source=str(site.folder / "src"))).resolve()
        put_on_path(site, finder.parent)
        site.call("workers", "start", "--cpus", "1")
        yield site


@pytest.fixture
def repository(running_site):
    site = running_site
    shutil.rmtree(site.folder)
    site.write("src/kernels/__init__.py", "")
    site.write("src/kernels/speed.py", SPEED.format(0.01))
    site.write("benchmarks/bench.py", BENCH)
    site.write("matrix.toml", MATRIX)
    site.write(".gitignore", "*.log\n*.parquet\nother\n__pycache__\n")
    site.write(".gitattributes", "src export-ignore\n")
    git(site, "init", "-qb", "main")
    git(site, "add", ".")
    git(site, "commit", "-qm", "First")
    return site


def loads(site):
    return [line.split() for line in (site.folder / "loads.log").read_text().splitlines()]


def test_against_finds_a_slowdown_in_the_package_and_leaves_the_tree_alone(repository):
    site, commit = repository, git(repository, "rev-parse", "HEAD")
    site.write("src/kernels/speed.py", SPEED.format(0.03))
    index = (site.folder / ".git" / "index").read_bytes()
    done = site.farm("run", "matrix.toml", "--against", "main", "-o", "out.parquet", expect=1)
    assert "slower" in done.stdout
    base, new = site.rows("out.parquet")
    assert [(row["variant"], row["git_commit"]) for row in (base, new)] == [
        ("base", commit),
        ("new", f"{commit}-dirty"),
    ]
    assert base["source_hash"] != new["source_hash"]
    assert base["case_id"] != new["case_id"]
    turns = [seconds for seconds, _ in itertools.groupby(seconds for seconds, *_ in loads(site))]
    assert turns == ["0.01", "0.03"] * 5  # measured again, in turn
    assert len({pid for _, pid, *_ in loads(site)}) == 2
    assert len(base["samples_us"]) == 50
    assert (site.folder / ".git" / "index").read_bytes() == index
    assert git(site, "status", "--porcelain") == "M src/kernels/speed.py"


def test_unchanged_code_has_one_hash_and_a_new_benchmark_file_runs_on_the_old_package(repository):
    site = repository
    git(site, "rm", "-q", "--cached", "benchmarks/bench.py")
    git(site, "commit", "-qm", "Second")
    limits = "--threshold", "100%", "--drift", "7%", "--drift-us", "3"
    done = site.farm("run", "matrix.toml", "--against", "HEAD", *limits, "-o", "out.parquet")
    assert "Threshold 100%, drift 7% or 3 µs" in " ".join(done.stdout.split())
    assert "HEAD has no benchmarks/bench.py" in done.stderr
    assert "the same in every variant" in done.stderr
    assert len({row["source_hash"] for row in site.rows("out.parquet")}) == 1


@pytest.mark.parametrize(
    ("importing", "is_namespace"),
    [
        ("from kernels import speed", False),
        ("from kernels import speed", True),
        ("import importlib; speed = importlib.import_module('kernels.speed')", False),
    ],
)
def test_the_repositorys_package_comes_before_a_copy_that_is_installed_elsewhere(repository, importing, is_namespace):
    site = repository
    site.write("benchmarks/bench.py", f"{importing}\nprint(speed.SECONDS, speed.VERSION)")
    site.write("src/kernels/speed.py", "from kernels.generated import VERSION\nSECONDS = 'old'")
    if is_namespace:
        git(site, "rm", "-q", "src/kernels/__init__.py")
    git(site, "commit", "-qam", "Second")
    site.write("src/kernels/generated.py", "VERSION = 7")
    site.write("src/kernels/speed.py", "from kernels.generated import VERSION\nSECONDS = 'new'")
    site.write("other/kernels/speed.py", "SECONDS = VERSION = 'installed'")
    printed = []
    for rev in ("HEAD", None):
        code = resolve_at(resolve("benchmarks/bench.py", site.folder), rev, site.folder, [], print)
        folder = unpack(code.bundle, site.folder / "other" / "frozen")
        location = Location("bench", str(folder), code.source.root, code.source.packages)
        command = [sys.executable, "-c", f"from farm.adapters.modules import *; import_module({location!r})"]
        printed.append(subprocess.check_output(command, cwd=site.folder / "other", text=True))
    assert printed == ["old 7\n", "new 7\n"]


def test_a_base_that_cannot_be_imported_does_not_pass(repository):
    site = repository
    site.write("src/kernels/speed.py", "import not_built\n")
    git(site, "commit", "-qam", "Second")
    site.write("src/kernels/speed.py", SPEED.format(0.01))
    done = site.farm("run", "matrix.toml", "--against", "HEAD", "-o", "out.parquet", expect=4)
    assert "No module named 'not_built'" in done.stdout


def test_the_variants_of_a_script_take_turns(repository):
    site = repository
    site.write(
        "script.py",
        """
        import os
        from kernels import speed
        from triton.testing import Benchmark, do_bench, perf_report

        @perf_report(Benchmark(["n"], [1], "way", ["nap"], ["nap"], "naps", {}))
        def naps(n, way):
            with open(os.environ["TEST_FOLDER"] + "/loads.log", "a") as log:
                print(speed.SECONDS, file=log)
            return do_bench(lambda: speed.nap(n), return_mode="median")
        """,
    )
    site.write("src/kernels/speed.py", SPEED.format(0.03))
    site.farm("run", "script.py", "--against", "main", "-o", "out.parquet", expect=1)
    calls = [seconds for (seconds,) in loads(site)]
    assert calls[:4] == ["0.01", "0.03"] * 2
    assert len(calls) >= 12  # measured again
    base, new = site.rows("out.parquet")
    assert base["value"] >= 10 and new["value"] >= 30


def test_another_interpreter_needs_no_farm_and_a_broken_one_costs_its_own_rows(repository):
    site = repository
    venv.create(site.folder / "other", symlinks=True)
    (packages,) = (site.folder / "other").glob("lib/*/site-packages")
    for installed in Path(sysconfig.get_path("purelib")).iterdir():
        if not installed.name.lower().startswith(
            ("farm", "_farm", "_gpu_farm", "gpu_farm", "_editable", "msgspec", "celery", "redis")
        ):
            (packages / installed.name).symlink_to(installed)
    assert subprocess.run([site.folder / "other/bin/python", "-Ic", "import farm"], capture_output=True).returncode
    variants = """
        variant = [
            { name = "other", python = "other/bin/python", rev = "main" },
            { name = "flavoured", env = { FLAVOUR = "mint" } },
            { name = "broken", python = "nowhere/python" },
        ]
    """
    site.write("matrix.toml", variants + MATRIX)
    done = site.farm("run", "matrix.toml", "-o", "out.parquet", expect=1)
    assert "nowhere/python is not on this host" in done.stderr
    rows = site.rows("out.parquet")
    assert [(row["status"], bool(row["torch_version"])) for row in rows] == [
        ("ok", True),
        ("ok", True),
        ("error", False),
    ]
    assert "the variant broken cannot start" in rows[2]["detail"]
    assert {tuple(load[2:]) for load in loads(site)} == {(str(site.folder / "other"), "None"), (sys.prefix, "mint")}


def test_bad_variants_are_named(repository):
    site = repository
    assert "has no revision 'nowhere'" in site.farm("run", "matrix.toml", "--against", "nowhere", expect=2).stderr
    for flag in ("--threshold", "--drift", "--drift-us"):
        assert f"{flag} counts only with --against" in site.farm("run", "matrix.toml", flag, "0", expect=2).stderr
    for variants, words in [
        ("{ rev = 'main' }", "it needs a name"),
        ("{ name = 'a' }, { name = 'a' }", "named 'a' already"),
        ("{ name = 'a', env = { CUDA_VISIBLE_DEVICES = '1' } }", "the worker sets this"),
        ("{ name = 'a', revision = 'main' }", "Did you mean 'rev'?"),
    ]:
        site.write("bad.toml", f"variant = [{variants}]\n{MATRIX}")
        assert words in site.farm("submit", "bad.toml", expect=2).stderr


def test_the_example(running_site):
    site = running_site
    shutil.rmtree(site.folder)
    for name in ("softmax.py", "variants.toml"):
        site.write(name, (Path(__file__).parents[2] / "examples" / name).read_text())
    assert "not in a git repository" in site.farm("submit", "variants.toml", expect=2).stderr
    git(site, "init", "-q")
    git(site, "add", ".")
    git(site, "commit", "-qm", "First")
    site.farm("run", "variants.toml", "--set", "cols=256", "--set", "provider=torch", "-o", "out.parquet")
    rows = site.rows("out.parquet")
    assert [(row["variant"], row["status"]) for row in rows] == [
        (name, "ok") for name in ("committed", "working", "expandable")
    ]
