"""Eight GPUs, with a stand-in for NVML."""

import itertools
import time

import pytest

from farm.errors import BadInput
from farm.host import gpus
from farm.routing import model_name, routes_of, target_of
from sites import naps, until, with_eight_gpus
from stand_ins import pynvml


@pytest.fixture
def select(monkeypatch):
    monkeypatch.setattr(gpus, "pynvml", pynvml)

    def select(selection, visible=None):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return [gpu.index for gpu in gpus.select_gpus(selection)]

    return select


@pytest.mark.parametrize(
    ("selection", "visible", "expected"),
    [
        ("0-7", None, list(range(8))),
        ("all", None, list(range(8))),
        ("0, 2,5,2", None, [0, 2, 5]),
        (f"{pynvml.UUIDS[3]},GPU-6a,0-1", None, [3, 6, 0, 1]),
        ("0-1", "5,4,7", [5, 4]),
        ("1", f"GPU-2a2b,{pynvml.UUIDS[6]}", [6]),
        ("all", "1,-1,2", [1]),
    ],
    ids=itertools.count(),  # UUIDs differ between the processes that run tests
)
def test_numbers_count_within_the_visible_gpus(select, selection, visible, expected):
    assert select(selection, visible) == expected


@pytest.mark.parametrize(
    ("selection", "visible", "words"),
    [
        ("0-8", None, "no GPU 8"),
        ("5", "4,5", "no GPU 5 within CUDA_VISIBLE_DEVICES=4,5"),
        (pynvml.UUIDS[0], "1", f"no GPU {pynvml.UUIDS[0]}"),
        ("GPU-", None, "several"),
        ("all", "", "no GPU is visible"),
        ("3-1", None, "write 1-3"),
        ("cuda:0", None, "cannot read 'cuda:0'"),
    ],
    ids=itertools.count(),  # UUIDs differ between the processes that run tests
)
def test_a_missing_gpu_is_refused_by_name(select, selection, visible, words):
    with pytest.raises(BadInput, match=words):
        select(selection, visible)


@pytest.mark.parametrize(
    ("model", "card", "matches"),
    [
        ("a100", "NVIDIA A100-SXM4-80GB", True),
        ("A10", "NVIDIA A100-SXM4-80GB", False),
        ("NVIDIA RTX 4090", "NVIDIA GeForce RTX 4090", True),
        ("H100 PCIe", "NVIDIA H100 80GB HBM3", False),
        ("CPU", None, True),
    ],
)
def test_a_model_matches_whole_words_of_a_cards_name(model, card, matches):
    assert (target_of(model_name(model)) in routes_of(card)) == matches


def test_eight_workers_are_pinned_and_routed_to(site):
    with_eight_gpus(site)
    site.copy("naps.py")
    site.farm("workers", "start", "--gpus", "0-7", "--cpus", "1")
    assert [worker["device"] for worker in site.workers()] == ["cpu", *pynvml.UUIDS]
    refused = site.farm("workers", "start", "--gpus", "0", env={"CUDA_VISIBLE_DEVICES": "3"}, expect=2)
    assert f"{pynvml.UUIDS[3]}) has a worker already" in refused.stderr

    hold = site.write("hold", "")
    run = site.submit(naps(8))
    until(lambda: [worker["state"] for worker in site.workers()] == ["idle"] + ["busy"] * 8)
    hold.unlink()
    rows = site.collect(run)
    assert sorted(row["gpu_uuid"] for row in rows) == pynvml.UUIDS
    assert all(row["sm_clock_mhz"] == 1000 + pynvml.UUIDS.index(row["gpu_uuid"]) for row in rows)

    run = site.submit(naps(4, extra='gpus = ["a100", "cpu", "B200"]'))
    refused = site.farm("collect", "out.parquet", "--worker-timeout", "1", expect=3)
    assert "No worker can take the cases for B200" in refused.stderr
    assert "B200" in site.status(run)["obstacles"][0]
    assert {(row["gpu_model"], row["gpu_name"], row["status"]) for row in site.collect(run, "--no-wait", "-f")} == {
        ("A100", pynvml.NAMES[7], "ok"),
        ("cpu", None, "ok"),
        ("B200", None, "pending"),
    }


def test_a_broken_gpu_takes_no_work_until_it_recovers(site):
    with_eight_gpus(site)
    site.copy("naps.py")
    site.farm("workers", "start", "--gpus", "0")
    broken = site.write(pynvml.UUIDS[0], "")
    run = site.submit(naps(20))
    until(lambda: site.workers()[0]["state"] == "unhealthy")
    time.sleep(1)
    status = site.status(run)
    assert status["counts"] == {"pending": 20}
    assert "fallen off the bus" in status["obstacles"][0]
    broken.unlink()
    assert {row["status"] for row in site.collect(run, "--worker-timeout", "60")} == {"ok"}
    site.write(pynvml.UUIDS[1], "")
    assert "failed its health check" in site.farm("workers", "start", "--gpus", "1", expect=3).stderr


def test_a_group_finished_on_another_card_has_no_speedup_across_them(site):
    with_eight_gpus(site)
    site.copy("naps.py")
    site.farm("workers", "start", "--gpus", "0")
    fail = site.write("fail-1", "")
    run = site.submit(
        '[[bench]]\nbenchmark = "naps.py:nap"\nproviders = ["quick", "sleep"]\nbaseline = "quick"\naxes.case = 1'
    )
    assert [row["status"] for row in site.collect(run)] == ["ok", "error"]
    site.farm("workers", "stop")
    fail.unlink()
    site.farm("retry")
    site.farm("workers", "start", "--gpus", "1")
    rows = site.collect(run)
    assert [(row["gpu_uuid"], row["speedup"]) for row in rows] == [(pynvml.UUIDS[0], 1), (pynvml.UUIDS[1], None)]
    assert all("another card" in row["warnings"][-1] for row in rows)
