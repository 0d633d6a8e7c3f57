"""recorded.csv is what ncu printed for the five providers of benchmarks/profiling/planted.py, in their order."""

import json
import os
import socket
from collections import defaultdict
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from farm.adapters.candidates import confinement, inside
from farm.adapters.candidates.remote import read_round
from farm.analysis.bottlenecks import reading_of
from farm.client.profiling import has_counters
from farm.measuring.protocol import KernelTime, Round
from farm.profiling import ncu
from farm.profiling.counters import counters_of, with_counters
from farm.records import Kernel
from farm.render.profile import profile_lines
from farm.render.screen import Screen
from sites import by_provider, with_eight_gpus

RECORDED = ncu.parse(Path(__file__).with_name("recorded.csv").read_text())
TORCH, PLAIN, UNCOALESCED, SPILLING, TOO_FEW = (RECORDED[number][0] for number in range(5))
CAUSES = ("uncoalesced", "spilling", "too few programs")
PLANTED = Path(__file__).parents[2] / "benchmarks" / "profiling" / "planted.py"
EXAMPLE = Path(__file__).parents[2] / "examples" / "judging"
MATRIX = """
    measure = {{ counters = {counters}, max_samples = 3 }}
    [[bench]]
    benchmark = "profiled.py:double"
    providers = {providers}
    axes.n = [8, 16]
    {more}
"""


def registers_of(launch):
    return int(launch.metrics["launch__registers_per_thread"])


def causes_in(reading):
    return [cause for cause in CAUSES if cause in reading]


@pytest.fixture(scope="module")
def worker_site(module_site):
    """Only its worker sees the stand-ins, so that commands can run in this process."""
    own = dict(module_site.env)
    with_eight_gpus(module_site)
    kernels = [(one.name, registers_of(one)) for one in (TORCH, PLAIN, UNCOALESCED, SPILLING, TOO_FEW)]
    path = f"{Path(__file__).parents[1] / 'stand_ins' / 'bin'}{os.pathsep}{own['PATH']}"
    module_site.farm("workers", "start", "--gpus", "0", env={"PLAYED_KERNELS": json.dumps(kernels), "PATH": path})
    module_site.env = own
    return module_site


@pytest.fixture
def played(worker_site):
    worker_site.copy("profiled.py")
    for name in ("ncu.log", "refusal"):
        (worker_site.folder / name).unlink(missing_ok=True)
    return worker_site


def run(site, providers, counters="true", more="", file="out.parquet"):
    run_id = site.submit(MATRIX.format(counters=counters, providers=json.dumps(providers), more=more))
    site.call("collect", file, "--run", run_id)
    return site.rows(file)


@pytest.mark.parametrize(
    ("launch", "causes"),
    [(TORCH, []), (PLAIN, []), (UNCOALESCED, CAUSES[:1]), (SPILLING, CAUSES[1:2]), (TOO_FEW, CAUSES[2:])],
)
def test_the_reading_names_the_planted_cause_and_no_other(launch, causes):
    assert causes_in(reading_of(msgspec.to_builtins(counters_of([launch])))) == list(causes)


def test_launches_of_one_kernel_are_added_up_and_weighted_by_time():
    quick, slow, both = (counters_of(some) for some in ([PLAIN], [TOO_FEW], [PLAIN, TOO_FEW]))
    assert both.dram_bytes == quick.dram_bytes + slow.dram_bytes
    assert slow.dram_share < both.dram_share < (slow.dram_share + quick.dram_share) / 2
    assert both.programs == slow.programs == 16


def test_a_kernel_that_was_launched_otherwise_gets_no_counters():
    same = Kernel(PLAIN.name, 1.0, 1, registers_of(PLAIN))
    others = [msgspec.structs.replace(same, **change) for change in ({"launches": 2}, {"registers": 9}, {"name": "x"})]
    assert [one.counters is not None for one in with_counters([same, *others], [PLAIN])] == [True, False, False, False]


def test_a_candidates_kernels_come_out_of_its_sandbox_whole_and_get_their_counters():
    timed = [KernelTime(PLAIN.name, 9.0, 1, registers_of(PLAIN), 0), KernelTime("Memset", 1.0, 2)]
    taken = Round("gpu", "cold", [10.0], [20.0], timed, peak_memory_bytes=512)
    own, sandboxes = socket.socketpair()
    with own, sandboxes:
        inside.send(sandboxes, vars(taken))
        read = read_round(json.loads(own.recv(4096)), 1)
    assert read == taken
    kernels = with_counters([Kernel(**vars(one)) for one in read.kernels], [PLAIN])
    assert [one.counters for one in kernels] == [counters_of([PLAIN]), None]


def test_a_longest_kernel_without_counters_is_not_passed_over():
    kernels = with_counters([Kernel("main", 990.0, 1, 168), Kernel(PLAIN.name, 10.0, 1, registers_of(PLAIN))], [PLAIN])
    row = defaultdict(lambda: None, benchmark="b", mode="fwd", params="{}", provider="mine", status="ok", median_us=1e3)
    row["kernels"] = [msgspec.to_builtins(msgspec.structs.asdict(one)) for one in kernels]
    printed = " ".join(" ".join(profile_lines(Screen.standard_output(), [row], [])).split())
    assert not has_counters(row)
    assert all(words in printed for words in ("bytes moved -", "kernel, µs 990", "main, 990.0 µs it has no counters"))


def test_a_run_is_profiled_in_one_process_and_a_case_that_fails_there_keeps_its_time(played):
    rows = run(played, ["torch", "dies", "mine", "wrong", "fickle"])
    assert len((played.folder / "ncu.log").read_text().splitlines()) == 1
    for found in (by_provider(rows[:5]), by_provider(rows[5:])):
        assert found.pop("wrong")["status"] == "wrong"
        assert all(row["median_us"] for row in found.values())
        counters = {name: row["kernels"][0]["counters"] for name, row in found.items()}
        assert counters["mine"] == json.loads(msgspec.json.encode(counters_of([PLAIN])))
        assert counters["torch"] not in (None, counters["mine"])
        assert counters["dies"] is counters["fickle"] is None
        assert "exited with status 3" in found["dies"]["warnings"][-1]
        assert "did not launch these kernels" in found["fickle"]["warnings"][-1]


def test_without_permission_rows_say_what_to_do(played):
    played.write("refusal", "ERR_NVGPUCTRPERM - The user does not have permission")
    rows = run(played, ["mine"])
    assert [(row["status"], "--cap-add SYS_ADMIN" in row["warnings"][-1]) for row in rows] == [("ok", True)] * 2


def test_profile_measures_the_code_that_ran_beside_its_rivals_and_fetches_the_report(played):
    rows = run(played, ["torch", "mine"], counters="false", more="tune.mine.played = [2, 3]")
    assert not (played.folder / "ncu.log").exists()
    spilling = next(row for row in rows if row["config"] == '{"played":3}')
    played.write("profiled.py", "raise RuntimeError('edited since')")
    assert (
        ".ncu-rep"
        in played.call("profile", "out.parquet", "--save", "out.parquet", spilling["case_id"], expect=2).stderr
    )
    printed = played.farm("profile", "out.parquet", spilling["case_id"], "--save", "p.ncu-rep").stdout
    assert causes_in(printed) == ["spilling"]
    assert {"mine played=3", "torch"} <= {one.strip() for one in printed.splitlines()[1].split("  ")}
    assert "--set full" in (played.folder / "ncu.log").read_text()
    assert "farm_case_0" in (played.folder / "p.ncu-rep").read_text()


def test_a_file_whose_run_is_gone_is_profiled_from_todays_files(played):
    (row, _) = run(played, ["mine"], counters="false")
    played.call("rm", row["run_id"])
    (record,) = json.loads(played.farm("profile", "out.parquet", row["case_id"], "--format", "json").stdout)
    assert record["case_id"] == row["case_id"]
    assert record["kernels"][0]["reading"].startswith("bound by DRAM")


def test_compare_says_which_counters_moved_and_profile_only_prints_them(played):
    rows = run(played, ["mine"], file="base.parquet")
    spilling = rows[0]["kernels"][0] | {"name": "renamed", "counters": msgspec.to_builtins(counters_of([SPILLING]))}
    schema = pq.read_schema(played.folder / "base.parquet")
    changed = pa.Table.from_pylist([row | {"kernels": [spilling]} for row in rows], schema)
    pq.write_table(changed, played.folder / "new.parquet")
    assert "bytes spilled 0 → " in " ".join(played.call("compare", "base.parquet", "new.parquet").stdout.split())
    assert causes_in(played.call("profile", "new.parquet", rows[0]["case_id"]).stdout) == ["spilling"]
    assert len((played.folder / "ncu.log").read_text().splitlines()) == 1


@pytest.mark.parametrize(("card", "code", "words"), [(None, 2, "ran on a CPU"), ("NVIDIA T4", 3, "T4")])
def test_a_row_is_not_profiled_on_another_kind_of_device(played, card, code, words):
    rows = run(played, ["mine"], counters="false")
    schema = pq.read_schema(played.folder / "out.parquet")
    pq.write_table(pa.Table.from_pylist([rows[0] | {"gpu_name": card}], schema), played.folder / "other.parquet")
    done = played.farm("profile", "other.parquet", rows[0]["case_id"], "--worker-timeout", "0", expect=code)
    assert words in done.stderr
    assert "other-profile" not in played.call("status").stdout


@pytest.mark.gpu
@pytest.mark.skipif(confinement.why_unavailable() is not None, reason="needs Landlock")
def test_on_a_gpu_a_candidate_is_profiled_only_once_it_is_let_out(site):
    site.farm("judge", EXAMPLE / "scaled_sum.py", EXAMPLE / "candidates", "--gpus", "0", "-o", "out.parquet")
    asked = "profile", "out.parquet", by_provider(site.rows("out.parquet"))["folded"]["case_id"]
    assert "--unconfined" in site.farm(*asked, expect=2).stderr
    records = json.loads(site.farm(*asked, "--unconfined", "--format", "json", "--save", "p.ncu-rep").stdout)
    assert {one["provider"] for one in records} == {"torch", "folded"}
    assert all(one["kernels"][0]["reading"].startswith("bound by") for one in records)
    assert (site.folder / "p.ncu-rep").stat().st_size > 10_000


@pytest.mark.gpu
def test_on_a_gpu_the_readings_name_the_planted_causes(site):
    site.write("m.toml", f'measure.counters = true\n[[bench]]\nbenchmark = "{PLANTED}:softmax"\naxes.rows = 4096')
    site.farm("run", "m.toml", "--gpus", "0", "-o", "out.parquet")
    printed = site.call("profile", "out.parquet", site.rows("out.parquet")[0]["case_id"], "--format", "json").stdout
    found = [causes_in(record["kernels"][0]["reading"]) for record in json.loads(printed)]
    assert found == [[], [], *([cause] for cause in CAUSES)]
