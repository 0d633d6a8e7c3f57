"""Each provider in benchmarks/verdicts is named for the verdict that it deserves."""

import shutil
from pathlib import Path

import pytest

from sites import BENCHMARKS

EXAMPLES = Path(__file__).parents[2] / "examples" / "checking"
DETAILS = {
    ("add_then_norm", "wrong_no_update"): "input[1], which the reference changes, has a relative error",
    ("module_weights", "wrong_zero_dw"): "gradient of input[1].weight",
    ("padded_rows", "wrong_writes_padding"): "the padding of input[0]",
    ("product", "wrong_cached_by_shape"): "belongs in `prepare`",
    ("product", "wrong_every_fifth_call"): "not in a timed call",
    ("packed_weight", "wrong_packs_on_first_use"): "belongs in `prepare`",
    ("loud_channel", "wrong_last_columns"): "all in columns 80 to 95 (the last 16). They are about 0.5 times",
    ("paged_cache", "wrong_clears_a_page"): "The worst element, at [29, ",
    ("growing_cache", "wrong_does_not_count"): "input[0].length, which the reference changes, is 9",
    ("compared_by_torch", "wrong_hard"): "compare rejects it: Tensor-likes are not close",
    ("past_the_end", "wrong_past_an_input"): "past the end of input[0]",
    ("past_the_end", "wrong_in_a_custom_operator"): "past the end of output",
}


def run(site, matrix, *workers):
    shutil.copytree(BENCHMARKS / "verdicts", site.folder, dirs_exist_ok=True)
    site.farm("run", matrix, *workers, "-o", "out.parquet", expect=1)
    return site.rows("out.parquet")


def undeserved(rows):
    def deserved(row):
        word = "unchecked" if row["benchmark"] == "constant_truth" else row["provider"].partition("_")[0]
        return {"right": ("ok", True), "wrong": ("wrong", True), "unchecked": ("ok", False)}[word]

    return [
        (row["benchmark"], row["provider"], row["mode"], row["status"], row["detail"], row["warnings"])
        for row in rows
        if (row["status"], row["checked"]) != deserved(row) or (row["median_us"] is None) != (row["status"] == "wrong")
    ]


@pytest.mark.parametrize("workers", [("--cpus", "1"), pytest.param(("--gpus", "0"), marks=pytest.mark.gpu)])
def test_every_provider_gets_the_verdict_that_it_is_named_for(site, workers):
    rows = run(site, "verdicts.toml", *workers)
    assert len(rows) > 140
    assert not undeserved(rows)
    by_name = {(row["benchmark"], row["provider"]): row for row in reversed(rows)}  # in its first mode
    assert {
        name: by_name[name]["detail"] for name, words in DETAILS.items() if words not in by_name[name]["detail"]
    } == {}
    assert "the same answer" in by_name["constant_truth", "wrong_zeros"]["warnings"][0]
    assert [by_name["in_fp8", name]["tolerance"] for name in ("right_with_tolerance", "right_torch")] == [0.08, None]
    assert not any("changes its inputs" in text for text in by_name["add_then_norm", "right_copies_back"]["warnings"])


@pytest.mark.gpu
def test_faults_that_need_a_gpu_are_wrong(site):
    rows = run(site, "on_gpu.toml", "--gpus", "0")
    assert len(rows) >= 6
    assert not undeserved(rows)


def test_the_examples_are_checked(site):
    site.farm("run", EXAMPLES / "checking.toml", "--set", "tokens=16", "-o", "out.parquet")
    rows = site.rows("out.parquet")
    assert [(row["status"] in ("ok", "untimed"), row["checked"]) for row in rows] == [(True, True)] * 8
