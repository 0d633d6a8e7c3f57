import json

import pytest

from sites import naps


def findings(site, *arguments, **options):
    return {one["name"]: one for one in json.loads(site.farm("doctor", "--json", *arguments, **options).stdout)}


def test_a_host_with_no_gpu_is_usable(site):
    found = findings(site, env={"CUDA_VISIBLE_DEVICES": ""})
    assert [found[name]["status"] for name in ("torch", "Triton", "compiling ahead", "Redis", "cores")] == ["ok"] * 5
    assert found["GPUs"]["status"] == "warning"
    assert site.processes() == []


def test_problems_say_what_is_wrong(site):
    environment = {"CUDA_VISIBLE_DEVICES": "", "FARM_COMPILE_JOBS": "many", "CC": "no-such-compiler"}
    environment["FARM_CACHE_GB"] = "20GB"
    lines = site.farm("doctor", "--url", f"unix://{site.folder}/none.sock", env=environment, expect=3).stdout
    for words in ("cannot reach the server", "FARM_COMPILE_JOBS must be", "install gcc", "FARM_CACHE_GB must be"):
        assert words in lines


def test_a_server_that_would_lose_results_is_named_at_submit(site):
    site.copy("naps.py")
    site.write("m.toml", naps(1))
    assert "This Redis" not in site.call("submit", "m.toml").stderr
    with site.ledger().redis() as client:
        client.config_set("appendonly", "no", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    said = site.call("submit", "m.toml").stderr
    assert "Set appendonly yes" in said and "Set maxmemory-policy noeviction" in said


@pytest.mark.gpu
def test_a_gpu_is_tried(site):
    found = findings(site, "--gpus", "0")
    tried = ["CUDA", "Triton kernels", "gpu timer", "graph timer", "wall timer", "copy", "bf16 product", "TF32 product"]
    assert {name: found[name]["status"] for name in tried} == dict.fromkeys(tried, "ok"), found
