"""How each row says it was timed, on a real card."""

import subprocess
import sys

import pytest
import torch

from farm.measuring import warning_texts as said
from farm.results.rows import HOST_WARNING
from sites import by_provider

pytestmark = pytest.mark.gpu


def run(site, *tables, expect=0):
    site.copy("gpu_timing.py")
    site.write("matrix.toml", "".join(f"[[bench]]\n{table}\n" for table in tables))
    site.farm("run", "matrix.toml", "--gpus", "0", "-o", "out.parquet", expect=expect)
    return site.rows("out.parquet")


DOUBLING = 'benchmark = "gpu_timing.py:doubling"\n'


def test_awkward_providers_finish_and_say_how_they_were_timed(site):
    *rows, overclaimed = run(site, DOUBLING, DOUBLING + 'providers = "torch"\naxes.claimed = 10_000')
    rows = by_provider(rows)
    assert {row["status"] for row in rows.values()} == {"ok"}
    expected = {
        "in_place": said.CHANGES_INPUTS,
        "compiles_late": said.COMPILES_LATE,
        "stream_does_not_wait": said.STREAM_DOES_NOT_WAIT,
        "spoils_the_records": said.NO_RECORDS,
    }
    by_rivals = {said.NOISY, HOST_WARNING, said.WAITS_FOR_GPU}
    by_rivals |= {said.OTHER_PROCESS} if torch.cuda.is_initialized() else set()  # by an earlier test in this process
    for name, row in rows.items():
        assert row["waits_for_gpu"] == (name in ("synchronizes", "waits_for_the_device"))
        assert set(row["warnings"]) - by_rivals == set(filter(None, [expected.get(name)])), name
        assert row["timer"] == ("events" if name == "spoils_the_records" else "gpu")
    (kernel,) = rows["triton"]["kernels"]
    assert (kernel["name"], kernel["launches"], kernel["shared_memory_bytes"]) == ("double_kernel", 1, 0)
    assert 8 <= kernel["registers"] <= 40
    assert rows["copies"]["kernels"][0]["name"] == "Memcpy DtoD"
    assert "at::native" in rows["torch"]["kernels"][0]["name"]
    assert 0 < rows["triton"]["bandwidth_share"] < 1.25
    assert {said.ABOVE_BANDWIDTH, said.ABOVE_MATRIX_RATE} <= set(overclaimed["warnings"])


def test_lines_loaded_with_evict_last_do_not_outlive_the_flush(site):
    table = 'benchmark = "gpu_timing.py:summing"\nproviders = "{}"\nmeasure.cache = "{}"'
    cold, persisting, warm = (
        row["median_us"]
        for row in run(
            site, *(table.format(*one) for one in [("plain", "cold"), ("evict_last", "cold"), ("plain", "warm")])
        )
    )
    assert abs(persisting - cold) < abs(persisting - warm)


def test_a_graph_is_timed_only_if_it_holds_the_whole_call(site):
    names = ["torch", "synchronizes", "triton", "waits_for_the_device", "in_place", "on_the_default_stream"]
    rows = by_provider(run(site, f'{DOUBLING}providers = {names}\nmeasure.timer = "graph"', expect=1))
    assert [rows[name]["timer"] for name in names] == ["graph", "gpu", "graph", "gpu", "graph", None]
    assert [said.NOT_CAPTURED in rows[name]["warnings"] for name in names[:4]] == [False, True, False, True]
    assert rows["on_the_default_stream"]["status"] == "wrong"
    assert "current stream" in rows["on_the_default_stream"]["detail"]


def test_every_timer_and_cache_in_every_mode(site):
    settings = [(timer, cache) for timer in ("gpu", "graph", "wall") for cache in ("cold", "warm")]
    layernorm = """
        benchmark = "layernorm"
        providers = ["triton", "torch"]
        modes = ["fwd", "bwd", "fwd_bwd", "inference"]
        axes = {{ b = 1, m = 2048, k = 1024 }}
        measure = {{ timer = "{}", cache = "{}" }}"""
    rows = run(site, *(layernorm.format(*setting) for setting in settings))
    assert [(row["status"], row["timer"], row["cache"]) for row in rows] == [
        ("ok", *setting) for setting in settings for _ in range(8)
    ]


def test_another_process_on_the_card_is_noticed(site):
    script = "import sys, torch; torch.ones(1, device='cuda'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        (row,) = run(site, DOUBLING + 'providers = "torch"')
    assert said.OTHER_PROCESS in row["warnings"]
