"""All of a repository's code that a benchmark imports is frozen, from the right revision, and nothing secret is."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from farm.adapters.modules import installed_source_hash
from farm.sources.resolve import resolve
from farm.sources.revisions import resolve_at


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-qb", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")


def frozen(code):
    with zipfile.ZipFile(io.BytesIO(code.bundle.archive)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def sides(top, name):
    code = resolve("bench.py", top)
    return [frozen(resolve_at(code, rev, top, [], print))[name] for rev in ("HEAD~", None)]


def test_a_submodule_is_taken_at_the_commit_that_the_revision_pins(tmp_path):
    top = tmp_path / "repo"
    commit(tmp_path / "library", {"kernel.py": "OLD = 1"})
    commit(top, {"bench.py": "from vendor import kernel"})
    git(top, "submodule", "-q", "add", "../library", "vendor")
    commit(top, {})
    commit(top / "vendor", {"kernel.py": "NEW = 1"})
    commit(top, {})
    assert sides(top, "vendor/kernel.py") == ["OLD = 1", "NEW = 1"]


@pytest.mark.parametrize("link", ["absolute", "out and back", "untracked", "within a package"])
def test_a_link_does_not_lead_the_base_into_the_working_tree(tmp_path, link):
    top, name = tmp_path / "repo", "package/inner" if link == "within a package" else "package"
    (top / name).parent.mkdir(parents=True)
    (top / name).symlink_to("../repo/deep/code" if link == "out and back" else top / "deep/code")
    files = {
        "bench.py": "import package",
        "deep/code/__init__.py": "OLD = 1",
        ".gitignore": "/package" * (link == "untracked"),
    }
    commit(top, files | ({"package/__init__.py": ""} if link == "within a package" else {}))
    commit(top, {"deep/code/__init__.py": "NEW = 1"})
    assert sides(top, f"{name}/__init__.py") == ["OLD = 1", "NEW = 1"]


@pytest.mark.parametrize("where", ["bench/b.py", "on_the_path.bench"])
def test_a_package_on_the_path_is_frozen_at_submit(tmp_path, monkeypatch, where):
    commit(
        tmp_path,
        {"bench/b.py": "import on_the_path", "src/on_the_path/__init__.py": "", "src/on_the_path/bench.py": ""},
    )
    monkeypatch.syspath_prepend(tmp_path / "src")
    code = resolve(where, tmp_path)
    assert any(name.endswith("on_the_path/__init__.py") for name in frozen(code))
    assert code.source.git_commit == git(tmp_path, "rev-parse", "HEAD")
    (tmp_path / "src/on_the_path/not_added.py").write_text("")
    assert resolve(where, tmp_path).source.git_commit.endswith("-dirty")


def test_a_file_that_has_moved_is_still_taken_from_the_revision(tmp_path):
    commit(tmp_path, {"old/bench.py": "import kernel", "old/kernel.py": "OLD = 1"})
    git(tmp_path, "mv", "old", "new")
    commit(tmp_path, {"new/kernel.py": "rewritten = True"})
    assert (
        frozen(resolve_at(resolve("new/bench.py", tmp_path), "HEAD~", tmp_path, [], print))["new/kernel.py"]
        == "OLD = 1"
    )


def test_a_revision_gets_later_sources_only_if_they_are_untracked_or_its_benchmark_is_new(tmp_path):
    commit(tmp_path, {"bench.py": "", "configs/first.json": "1"})
    commit(tmp_path, {"new.py": "", "configs/later.json": "2"})
    (tmp_path / "configs/untracked.json").write_text("3")
    for name, expected in [("bench", {"first", "untracked"}), ("new", {"first", "later", "untracked"})]:
        code = resolve_at(resolve(f"{name}.py", tmp_path), "HEAD~", tmp_path, ["configs"], print)
        assert {Path(file).stem for file in frozen(code)} == {name, *expected}


def test_code_that_is_not_yet_added_is_no_part_of_the_base_unless_it_is_generated(tmp_path):
    commit(
        tmp_path, {"bench.py": "import built\ntry: import fast, _version\nexcept: pass", ".gitignore": "_version.py"}
    )
    for name in ("built.py", "fast.py", "_version.py", "new.cu"):
        (tmp_path / name).write_text("")
    base = resolve_at(resolve("bench.py", tmp_path), "HEAD", tmp_path, ["*.cu"], print)
    assert set(frozen(base)) == {"bench.py", "built.py", "_version.py"}


def test_a_package_that_is_not_yet_added_does_not_hide_the_revisions_module(tmp_path):
    commit(tmp_path, {"bench.py": "import kernel", "kernel.py": "OLD = 1"})
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel.py").rename(tmp_path / "kernel/__init__.py")
    assert set(frozen(resolve_at(resolve("bench.py", tmp_path), "HEAD", tmp_path, [], print))) == {
        "bench.py",
        "kernel.py",
    }


def test_a_folder_that_is_named_in_parts_is_found(tmp_path):
    commit(tmp_path, {"b/bench.py": 'sys.path.append(TOP / "lib" / "py"); import kernel', "lib/py/kernel.py": ""})
    assert "lib/py/kernel.py" in frozen(resolve("b/bench.py", tmp_path))


def test_ignored_data_travels_only_if_it_is_named(tmp_path):
    ignored = ["credentials.json", "prod.env", "table.bin", "listed.bin", "_version.py"]
    files = {"package/__init__.py": 'open("table.bin")', ".gitignore": "\n".join(ignored), "package/tracked.json": ""}
    commit(tmp_path, files | {f"package/{name}": "" for name in ignored})
    code = resolve("package/__init__.py", tmp_path, ["package/listed.bin"])
    expected = {f"package/{name}" for name in ("__init__.py", "tracked.json", *ignored[2:])}
    assert set(frozen(code)) == set(frozen(resolve_at(code, None, tmp_path, ["package/listed.bin"], print))) == expected


def test_an_installed_benchmarks_hash_covers_its_whole_package(tmp_path, monkeypatch):
    for name in ("whole/__init__.py", "whole/launching.py", "whole/family/__init__.py", "whole/family/benchmark.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("whole.family.benchmark")
    before = installed_source_hash(sys.modules["whole.family.benchmark"])
    (tmp_path / "whole/launching.py").write_text("CHANGED = 1")
    assert installed_source_hash(sys.modules["whole.family.benchmark"]) != before


def test_the_gate_misses_a_provider_that_is_gone_and_doubts_code_from_the_working_tree(site):
    bench = f"""
import importlib.util, os, runpy, sys, torch, farm
sys.path.append({str(site.folder / "far" / "away")!r})
kernel = __import__("ker" + "nel").kernel
runpy.run_path({str(site.folder / "far")!r} + "/" + "set" + "up.py")
for name in ("size", "ignored"):
    open({str(site.folder / "far")!r} + f"/{{name}}.json").close()
for name in ("tuned", "absent"):
    os.path.exists(f"{{name}}.json")
importlib.util.find_spec("impl_" + "v2")
b = farm.benchmark(lambda: farm.Inputs(torch.randn(4)))
b.reference("torch")(kernel)
"""
    files = {
        "far/away/kernel.py": "kernel = abs",
        **dict.fromkeys(["far/setup.py", "far/size.json", "far/ignored.json", "impl_v2.py", "other.py"], ""),
        "tuned.json": "",
        ".gitignore": "ignored.json",
        "matrix.toml": '[[bench]]\nbenchmark = "bench.py:b"',
    }
    commit(site.folder, files | {"bench.py": bench + 'b.provider("gone")(abs)'})
    site.write("bench.py", bench)
    limits = "--threshold", "10000%"
    done = site.farm("run", "matrix.toml", "--against", "HEAD", *limits, "--cpus", "1", "-o", "out.parquet", expect=1)
    assert "Failed: 1 missing, 1 inconclusive" in done.stdout
    assert {(row["git_commit"], *row["unfrozen"]) for row in site.rows("out.parquet")} == {
        (None, "far/away/kernel.py", "far/setup.py", "far/size.json", "impl_v2.py", "tuned.json")
    }
    done = site.call("compare", "out.parquet", *limits, "--accept-removed", expect=4)
    assert "should have been frozen" in " ".join(done.stdout.split())


def test_a_script_that_misses_a_file_of_its_repository_names_it(site):
    text = "import os, triton.testing\nos.path.exists('{}.json'.format('tuned'))\ntriton.testing.do_bench(int)"
    commit(site.folder, {"bench.py": text, "tuned.json": "", "other.json": ""})
    site.farm("run", "bench.py", "--cpus", "1", "-o", "out.parquet")
    (row,) = site.rows("out.parquet")
    assert (row["status"], row["unfrozen"], row["git_commit"]) == ("ok", ["tuned.json"], None)
