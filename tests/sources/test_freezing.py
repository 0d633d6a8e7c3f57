"""The source travels with the run."""

import io
import shutil
import zipfile

import pytest

from farm.errors import BadInput
from farm.sources import bundle
from farm.sources.resolve import resolve

BENCHMARK = """
import farm
from pathlib import Path

@farm.benchmark
def which():
    import helper
    raise farm.Skip(helper.WORD + Path(__file__).with_name("data.txt").read_text())

which.provider("any")(print)
"""


def frozen_names(site, where, *sources):
    return set(zipfile.ZipFile(io.BytesIO(resolve(where, site.folder, sources).bundle.archive)).namelist())


def test_what_the_code_needs_is_frozen_and_nothing_else(site):
    code = 'import helper, os\ndef f(): from package import x; open("table.csv"); open(".env"); load("csrc", "/etc")'
    needed = {"bench.py": code, "helper.py": "import deeper", "deeper.py": "", "kernel.cu": "", "table.csv": ""}
    needed |= dict.fromkeys(["package/__init__.py", "package/weights.npy", "csrc/common.cuh"], "")
    others = ["unrelated.py", "results.parquet", ".env", "package/__pycache__/x.pyc", "csrc/build.log", "more/a.bin"]
    for name, text in (needed | dict.fromkeys(others, "")).items():
        site.write(name, text)
    assert frozen_names(site, "bench.py") == set(needed)
    assert frozen_names(site, "bench.py", "more/*.bin") == {*needed, "more/a.bin"}
    assert frozen_names(site, "package/__init__.py") == {"package/__init__.py", "package/weights.npy"}


def test_the_hash_follows_the_content_alone(site):
    for folder, text in (("a", "x = 1"), ("b", "x = 1"), ("c", "x = 2")):
        site.write(f"{folder}/bench.py", text)
    a, b, c = (resolve(f"{folder}/bench.py", site.folder).bundle.digest for folder in "abc")
    assert a == b != c


def test_a_bundle_over_the_limit_names_its_largest_files(site):
    site.write("bench.py", "open('weights.bin')")
    with site.write("weights.bin", "").open("wb") as file:
        file.truncate(65 * 2**20)
    with pytest.raises(BadInput, match=r"limit is 64 MB(.|\n)*65.0 MB  weights.bin"):
        resolve("bench.py", site.folder)


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{folder}/escaped"])
def test_unpacking_cannot_write_outside_its_folder(tmp_path, name):
    name, buffer = name.format(folder=tmp_path), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, b"x")
    (tmp_path / "sources").mkdir()
    with pytest.raises(BadInput, match="outside its folder"):
        bundle.unpack(bundle.Bundle(bundle.digest_of({name: b"x"}), buffer.getvalue()), tmp_path / "sources")
    assert [path.name for path in tmp_path.rglob("*")] == ["sources"]


def test_a_bundle_must_match_its_hash(site):
    site.write("bench.py", "")
    archive = resolve("bench.py", site.folder).bundle.archive
    for digest in ("0" * 32, "../elsewhere"):
        with pytest.raises(BadInput, match="hash"):
            bundle.unpack(bundle.Bundle(digest, archive), site.folder)


def test_unpacking_again_undoes_what_a_run_changed(site):
    site.write("bench.py", "frozen")
    frozen = resolve("bench.py", site.folder).bundle
    (bundle.unpack(frozen, site.folder) / "bench.py").write_text("changed")
    assert (bundle.unpack(frozen, site.folder) / "bench.py").read_text() == "frozen"


def test_runs_keep_their_own_frozen_modules(site):
    submitted = {}
    for word, file in (("first", "copy.py"), ("second", "copy.py"), ("third", "my-kernels.py")):
        site.write(f"code/{file}", BENCHMARK)
        site.write("code/helper.py", f"WORD = {word!r}")
        site.write("code/data.txt", word)
        submitted[word] = site.submit(f'[[bench]]\nbenchmark = "code/{file}:which"')
    site.write("package/__init__.py", "WORD = 'fourthfourth'")
    site.write("package/bench.py", BENCHMARK.replace("import helper", "from . import WORD; raise farm.Skip(WORD)"))
    submitted["fourth"] = site.submit('[[bench]]\nbenchmark = "package.bench:which"')
    for name in ("code", "package"):
        shutil.rmtree(site.folder / name)
    site.call("workers", "start", "--cpus", "1")
    rows = {word: site.collect(run)[0] for word, run in submitted.items()}
    assert {word: row["detail"] for word, row in rows.items()} == {word: word * 2 for word in submitted}
    assert len({row["source_hash"] for row in rows.values()}) == 4
    assert len({row["case_id"] for row in rows.values()}) == 1


def test_workers_check_the_names_that_the_submitter_could_not(site):
    site.write("extra/only_on_workers.py", "")
    site.write(
        "far.py",
        "import farm, only_on_workers\nop = farm.benchmark(lambda n=1: farm.Inputs())\nop.provider('fast')(print)",
    )
    run = site.submit(
        '[[bench]]\nbenchmark = "far.py:op"\nproviders = ["fast", "fats"]\ninclude = [{ n = 1 }, { nn = 1 }]'
    )
    site.farm("workers", "start", "--cpus", "1", env={"PYTHONPATH": f"extra:{site.env.get('PYTHONPATH', '')}"})
    ok, *failed = site.collect(run)
    assert ok["status"] == "ok"
    assert [row["detail"].split(" Choose")[0] for row in failed] == [
        "unknown provider 'fats'. Did you mean 'fast'?",
        *["unknown parameter 'nn'. Did you mean 'n'?"] * 2,
    ]


READS_A_FILE = """
import farm

@farm.benchmark
def reads(path: str):
    open(path)

reads.provider("any")(print)
"""


def test_a_file_that_was_not_frozen_points_to_sources(site):
    site.write("reads.py", READS_A_FILE)
    site.write("data.txt", "")
    site.write("m.toml", "[[bench]]\nbenchmark = 'reads.py:reads'\naxes.path = ['data.txt', '/nonexistent']")
    site.farm("run", "m.toml", "--cpus", "1", "-o", "out.parquet", expect=1)
    headlines = [row["detail"].partition("\n")[0] for row in site.rows("out.parquet")]
    assert [("FileNotFoundError" in line, "`sources`" in line) for line in headlines] == [(True, True), (True, False)]
