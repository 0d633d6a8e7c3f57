"""`--reuse`: what is copied, and every kind of change that must be measured."""

import ast
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import farm
import made_up
from farm.errors import BadInput
from farm.host.gpus import Gpu
from farm.ledger import reuse
from farm.measuring.protocol import Versions
from farm.measuring.warning_texts import OTHER_PROCESS
from farm.records import Measure
from farm_workers.processes import ninja_log
from farm_workers.service.fingerprints import Fingerprints

BENCH = """
import ctypes, importlib, os, subprocess, sys
import farm

OUTSIDE = os.environ.get("TEST_FOLDER", "") + "/outside"

@farm.benchmark
def {name}(n: int = 1):
    import torch
    return farm.Inputs(torch.ones(n), bytes=4 * n, flops=123456789012)

{name}.reference("torch")(lambda x: x + 1)

@{name}.provider("ours")
def ours(x, block=1):
    {body}
    return x + 1

@{name}.provider("absent")
def absent(x):
    raise farm.Skip("not here")
"""
QUICK = {"max_samples": 3, "compile_ahead": False}
LIVE = "OUTSIDE in sys.path or sys.path.append(OUTSIDE); "
CACHE_OUTSIDE = LIVE + "os.environ['TRITON_CACHE_DIR'] = OUTSIDE"


@pytest.fixture(scope="module")
def client(running_site):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("FARM_HOME", "PATH", "TEST_FOLDER"):
            patch.setenv(name, running_site.env[name])
        patch.delenv("FARM_URL", raising=False)
        patch.chdir(running_site.folder)
        with farm.Client() as client:
            yield client


def matrix_of(site, folder, bodies, **settings):
    """Writes a benchmark file for each body."""
    for name, body in bodies.items():
        site.write(f"{folder}/{name}.py", BENCH.format(name=name, body=body))
    return {"bench": [{"benchmark": f"{folder}/{name}.py:{name}", "measure": QUICK} | settings for name in bodies]}


def run(client, matrix, output, reuse=None, **options):
    client.submit(matrix, reuse=reuse, **options).save(output)
    return pq.read_table(output).to_pylist()


def measured(rows):
    names = {row["benchmark"] for row in rows if not row["reused_from"]}
    assert not any(row["reused_from"] for row in rows if row["benchmark"] in names), "rivals were parted"
    return names


def without(rows, *columns):
    return [{name: value for name, value in row.items() if name not in columns} for row in rows]


def test_of_ten_files_in_a_package_only_the_edited_one_is_measured(running_site, client):
    site = running_site
    site.write("ten/__init__.py", "")
    matrix = matrix_of(site, "ten", {f"b{number}": "pass" for number in range(10)})
    Path("runs").mkdir()
    first = run(client, matrix, "runs/1.parquet", "runs")
    assert len(measured(first)) == 10 and {row["status"] for row in first} == {"ok", "skipped"}

    matrix_of(site, "ten", {"b3": "x = x * 1"})
    second = run(client, matrix, "runs/2.parquet", "runs")
    assert measured(second) == {"b3"}
    kept = [[row for row in rows if row["benchmark"] != "b3"] for rows in (first, second)]
    assert without(kept[0], "run_id", "reused_from", "source_hash") == without(
        kept[1], "run_id", "reused_from", "source_hash"
    )

    third = run(client, matrix, "3.parquet", "runs/2.parquet")
    origins = [(second if row["benchmark"] == "b3" else first)[0]["run_id"] for row in third]
    assert [row["reused_from"] for row in third] == origins


def test_no_change_to_what_a_call_reads_is_missed(running_site, client):
    site = running_site
    edits = {  # each benchmark's call, and the file that changes under it
        "lazy": ("from . import helper", "lazy/helper.py"),
        "computed": ("importlib.import_module('computed.k' + str(len(x)))", "computed/k1.py"),
        "header": ("pass", "header/read_by_nvcc.cuh"),
        "live": (LIVE + "import live_module", "outside/live_module.py"),
        "data": ("open(OUTSIDE + '/data.txt').close()", "outside/data.txt"),
        "cache": (f"{CACHE_OUTSIDE}; import torch_extensions.beside", "outside/torch_extensions/beside.py"),
        "listing": ("os.listdir(OUTSIDE + '/shapes')", "outside/shapes/new.txt"),
        "tested": ("os.path.exists(OUTSIDE + '/tuned.json')", "outside/tuned.json"),
        "optional": ("sys.path.append(OUTSIDE + '/more'); importlib.util.find_spec('fast')", "outside/more/fast.py"),
    }
    others = {
        "same": "open(OUTSIDE + '/calls.log', 'a').close()",
        "linked": "sys.path.append(os.path.realpath(OUTSIDE + '/current')); import released",
        "process": "subprocess.run('true')",
        "descriptor": "os.close(os.open(OUTSIDE, os.O_RDONLY))",
        "native": "'pyarrow opens files by itself'",
    }
    tables = []
    for name, body in ({name: body for name, (body, _) in edits.items()} | others).items():
        site.write(f"{name}/__init__.py", "")
        tables += matrix_of(site, name, {name: body}, providers="ours")["bench"]
    for name, (_, file) in edits.items():
        site.write(file + ".old" * (name in ("listing", "tested", "optional")), "A = 1")
    releases = [site.write(f"outside/release{number}/released.py", f"A = {number}").parent for number in (1, 2)]
    (link := releases[0].with_name("current")).symlink_to(releases[0])
    first, always = run(client, {"bench": tables}, "before.parquet"), {"process", "descriptor", "native"}
    assert {row["status"] for row in first} == {"ok"}
    assert measured(run(client, {"bench": tables}, "same.parquet", "before.parquet")) == always
    for _, file in edits.values():
        site.write(file, "A = 22")
    link.unlink()
    link.symlink_to(releases[1])
    assert measured(run(client, {"bench": tables}, "after.parquet", "before.parquet")) == {*edits, *always, "linked"}


def test_the_first_of_hundreds_of_imports_counts_too(running_site, client):
    site, modules = running_site, [f"many_{number}" for number in range(450)]
    for module in modules:
        site.write(f"outside/{module}.py", "A = 1")
    matrix = matrix_of(site, "many", {"many": "pass"})
    with Path("many/many.py").open("a") as file:
        file.write(f"{LIVE}list(map(importlib.import_module, {modules}))")
    run(client, matrix, "many.parquet")
    assert not measured(run(client, matrix, "out.parquet", "many.parquet"))
    site.write("outside/many_0.py", "A = 22")
    assert measured(run(client, matrix, "out.parquet", "many.parquet"))


def test_a_process_that_serves_several_runs_follows_its_modules(running_site, client):
    matrix = matrix_of(running_site, "kept", {"kept": LIVE + "import kept_module"})
    for number, text in enumerate(["A = 1", "A = 22"]):
        running_site.write("outside/kept_module.py", text)
        run(client, matrix, f"kept{number}.parquet")
    assert not measured(run(client, matrix, "out.parquet", "kept1.parquet"))
    running_site.write("outside/kept_module.py", "A = 1")
    assert not measured(run(client, matrix, "out.parquet", "kept0.parquet"))
    assert measured(run(client, matrix, "out.parquet", "kept1.parquet"))


def test_other_settings_other_rivals_and_doubtful_rows_are_measured(running_site, client):
    matrix = matrix_of(running_site, "plain", {"plain": "pass"}, axes={"n": [1]})
    Path("doubts").mkdir()
    run(client, matrix, "doubts/1.parquet")
    wider = run(client, matrix, "out.parquet", "doubts", set={"n": [1, 2]})
    assert [bool(row["reused_from"]) for row in wider] == [True] * 3 + [False] * 3
    assert measured(run(client, matrix, "out.parquet"))
    assert measured(run(client, matrix, "out.parquet", "doubts", set={"provider": ["torch", "ours"]}))
    for other in ({"measure": QUICK | {"seed": 1}}, {"baseline": "ours"}):
        assert measured(run(client, {"bench": [matrix["bench"][0] | other]}, "out.parquet", "doubts"))

    later = client.submit(matrix).table()
    for column, values in [("status", ["ok", "wrong", "skipped"]), ("warnings", [[], [OTHER_PROCESS], []])]:
        changed = later.set_column(later.column_names.index(column), column, pa.array(values))
        pq.write_table(changed, "doubts/2.parquet")
        assert measured(run(client, matrix, "out.parquet", "doubts"))
    pq.write_table(later.replace_schema_metadata(), "bare.parquet")
    for file in ("bare.parquet", Path(__file__).parents[1] / "stored"):
        assert measured(run(client, matrix, "out.parquet", file))
    for bad, message in [("nowhere", "name a result file"), (3, "name a result"), ("plain/plain.py", "not a Parquet")]:
        with pytest.raises(BadInput, match=message):
            client.submit(matrix, reuse=bad)


def test_a_tuned_point_is_copied_whole_with_its_final(running_site, client):
    matrix = matrix_of(running_site, "tuned", {"tuned": "pass"}, tune={"ours": {"block": list(range(20))}})
    first = run(client, matrix, "tuned.parquet")
    second = run(client, matrix, "out.parquet", "tuned.parquet")
    assert not measured(second) and any(row["finalist"] for row in second)
    assert without(second, "run_id", "reused_from", "speedup") == without(first, "run_id", "reused_from", "speedup")
    assert [row["speedup"] for row in second] == pytest.approx([row["speedup"] for row in first])
    ledger, run_id = running_site.ledger(), second[0]["run_id"]
    assert reuse.decide(ledger, run_id, 0, 0, None) == 0  # as a worker with another card would ask
    client.get_run(run_id).remove()
    with ledger.redis() as redis:
        assert not redis.keys(f"*{run_id}*")


def test_the_command_says_how_many_it_reused(running_site, client):
    matrix_of(running_site, "told", {"told": "pass"})
    running_site.write("told.toml", '[[bench]]\nbenchmark = "told/told.py:told"\nmeasure.max_samples = 3\n')
    run(client, "told.toml", "told.parquet")
    assert "Reused 3 of 3 rows." in made_up.farm("submit", "told.toml", "--wait", "--reuse", "told.parquet").stderr


def test_a_fingerprint_holds_only_on_a_worker_that_is_alike(tmp_path, monkeypatch):
    (code := tmp_path / "kernel.py").write_text('os.environ.get("BLOCK"), os.getenv(f"MY_{name}")')
    (packages := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(packages)
    card = Gpu(0, "0", "H100")

    def fingerprint(gpu=card, driver="580", torch="2.11", **variables):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", os.environ | variables)
            return Fingerprints(gpu, driver).now([f"file:{code}"], None, Versions("3", torch, "3.6", "13"), Measure())

    usual = fingerprint()
    assert fingerprint(replace(card, uuid="1"), SLURM_JOB_ID="7", TRITON_CACHE_DIR="/elsewhere") == usual
    others = [{"gpu": replace(card, name="H200")}, {"gpu": None}, {"driver": "590"}, {"torch": "2.12"}]
    others += [{name: "1"} for name in ("BLOCK", "MY_WARPS", "TRITON_F32_DEFAULT")]
    assert usual not in [fingerprint(**other) for other in others]
    (packages / "peer-2.0.dist-info").mkdir()
    assert fingerprint() != usual
    assert fingerprint(UNNAMED="1") == fingerprint()
    for number, text in enumerate(['os.environ[f"{family}_WARPS"]', "os.getenv(name.upper())", "dict(os.environ)"]):
        (code := tmp_path / f"computed{number}.py").write_text(text)
        assert fingerprint(UNNAMED="1") != fingerprint() == fingerprint(SLURM_JOB_ID="7")


def test_modules_that_python_imports_as_it_starts_count_unless_edited_since(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import early")
    (early := tmp_path / "early.py").write_text("A = 1")
    code = "from farm_workers.processes.reads import Reads; print([*map(tuple, Reads('none').take_new())])"
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    earlier_worker = Fingerprints(None, None)

    def fingerprint(worker):
        reads = ast.literal_eval(subprocess.check_output([sys.executable, "-c", code], env=env, text=True))
        return worker.of(Mock(take_reads=lambda: reads, versions=None), None, Measure())

    before = fingerprint(earlier_worker)
    early.write_text("A = 22")
    assert earlier_worker.now(before.dependencies, None, None, Measure()) != before.digest
    assert fingerprint(earlier_worker) is None  # its fork server would still have the old module


@pytest.mark.parametrize("prefix", [None, "bytecode", "{}/bytecode/"])
def test_a_module_counts_by_its_source_wherever_its_bytecode_lies(tmp_path, prefix):
    (module := tmp_path / "helper.py").write_text("A = 1")
    code = f"""
import sys
from farm_workers.processes.reads import Reads
reads, sys.pycache_prefix = Reads("none"), {prefix and prefix.format(tmp_path)!r}
import helper
print([one.name for one in reads.take_new() if "/helper." in one.name])"""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(2):  # the second reads only the bytecode
        printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True)
        assert ast.literal_eval(printed) == [str(module)]


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_a_built_library_depends_on_its_headers(running_site, client):
    site = running_site
    header = site.write("outside/include/step.h", "#define STEP 1\n")
    site.write("outside/build/add.cpp", '#include "../include/step.h"\nint step() { return STEP; }\n')
    rule = "rule cc\n  command = $cxx -MMD -MF $out.d -shared -fPIC $in -o $out\n  depfile = $out.d\n  deps = gcc\n"
    build = site.write("outside/build/build.ninja", f"cxx = c++\n{rule}build add.so: cc add.cpp\n").parent
    subprocess.run([Path(sys.executable).with_name("ninja")], cwd=build, check=True, capture_output=True)
    assert ninja_log.compilers(build) == ["c++"]
    matrix = matrix_of(site, "built", {"built": "ctypes.CDLL(OUTSIDE + '/build/add.so')"})
    run(client, matrix, "built.parquet")
    assert not measured(run(client, matrix, "out.parquet", "built.parquet"))
    header.write_text("#define STEP 2\n")
    assert measured(run(client, matrix, "out.parquet", "built.parquet"))
