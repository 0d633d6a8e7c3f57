"""The `models` matrix, its masks and peers, and its table."""

import importlib
import inspect
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from triton.runtime.errors import OutOfResources

import farm
from farm.sources.builtins import builtin_benchmarks, builtin_matrices
from farm_kernels.linear_attention import benchmark as linear_attention
from farm_kernels.linear_attention import helion_peer
from farm_kernels.peers import autotuning_mode
from farm_kernels.sparse.attention_benchmark import sparse_attention
from farm_kernels.sparse.attention_masks import make_attention_mask
from kernel_checks import error
from made_up import case, write

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TABLES = tomllib.loads(builtin_matrices()["models"].read_text())["bench"]
ORDER = {"layernorm": "k", "gla": "kv", "retention": "kv", "swiglu": "ih", "einsum_product": "nk"}


def sizes(table, point):
    if table["benchmark"] == "sparse_attention":
        return [point["mask"] != "banded", point["k"], point["h"], point["t"]]
    return [point[name] for name in ORDER[table["benchmark"]]]


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table["benchmark"])
def test_every_third_model_by_size_is_kept_out(table):
    models = list(dict.fromkeys(point["model"] for point in sorted(table["include"], key=lambda p: sizes(table, p))))
    assert len(models) % 3 == 0
    assert all(point["kept_out"] == (point["model"] in models[2::3]) for point in table["include"])


def test_the_matrix_names_only_what_its_benchmarks_have():
    for table in TABLES:
        module, name = builtin_benchmarks()[table["benchmark"]]
        benchmark = getattr(importlib.import_module(module), name)
        assert set(table["providers"]) <= set(benchmark.providers)
        for point in table["include"]:
            inspect.signature(benchmark.make_inputs).bind(**point)


def mask_of(kind, size, causal=False, reach=0, block=1, picks=0, sparsity=1.0):
    return make_attention_mask(kind, size, causal, reach, block, picks, sparsity).dense(torch.device("cpu"))


def test_masks_have_the_entries_that_their_names_say():
    ones = torch.ones(24, 24, dtype=torch.bool)
    assert torch.equal(mask_of("banded", 24, reach=3), ones.triu(-3).tril(3))
    assert torch.equal(mask_of("banded", 24, causal=True, reach=3), ones.triu(-3).tril())
    assert torch.equal(mask_of("blocks", 24, block=10), torch.block_diag(ones[:10, :10], ones[:10, :10], ones[:4, :4]))
    assert torch.equal(mask_of("uniform", 24), torch.eye(24, dtype=torch.bool))
    causal = mask_of("blocks", 24, causal=True, block=4, picks=2)
    assert causal[::4].sum(1).tolist() == [1, 5, 9, 9, 9, 9]
    assert not causal.triu(1).any()
    assert mask_of("bigbird", 20, block=2, picks=2)[::2, ::2].sum(1).tolist() == [10, 6, 7, 7, 7, 7, 7, 7, 6, 10]
    for bad in ({"kind": "band"}, {"kind": "banded", "reach": -1}):
        with pytest.raises(ValueError, match="must be"):
            mask_of(size=8, **bad)


@pytest.mark.parametrize("name", ["fused", "sdpa", "sdpa_cudnn"])
def test_attention_providers_match_the_definition(name):
    with DEVICE:
        inputs = sparse_attention(1, 12, 2, 16, "blocks", True, block=4, picks=1, dtype=torch.float32, model="a").args
    q, k, v, mask = inputs
    truth = (q @ k.mT / 4).masked_fill(~mask.dense(DEVICE), -torch.inf).softmax(-1) @ v
    provider = sparse_attention.providers[name]
    output = provider.function(*provider.prepare(*inputs))
    assert error(provider.finish(output, *inputs) if provider.finish else output, truth) < 1e-5


def test_autotuning_runs_only_if_it_is_asked_for(monkeypatch):
    monkeypatch.delenv("FARM_MAX_AUTOTUNE", raising=False)
    with pytest.raises(farm.Skip, match="FARM_MAX_AUTOTUNE"):
        autotuning_mode()
    monkeypatch.setenv("FARM_MAX_AUTOTUNE", "1")
    assert autotuning_mode() == "max-autotune-no-cudagraphs"


@pytest.mark.parametrize(("is_set", "words"), [(False, "set FARM_HELION"), (True, "not a checkout")])
def test_helion_is_skipped_without_its_checkout(monkeypatch, tmp_path, is_set, words):
    monkeypatch.setenv("FARM_HELION", str(tmp_path) if is_set else "")
    with pytest.raises(farm.Skip, match=words):
        helion_peer.gla(*torch.zeros(4, 1, 1, 1, 1))


def test_helion_chooses_among_its_stored_configs_only_for_shapes_where_the_nearest_does_not_fit():
    class Kernel:
        def __init__(self, fn, configs=None, settings=None):
            self.fn, self.configs, self.settings = fn, configs, settings

        def __call__(self, x):
            if len(x) > 2 and not self.configs:
                raise OutOfResources(2, 1, "shared memory")
            return self.configs

    kernel = helion_peer.with_configs_that_fit(Kernel(None), ["first", "second"])
    assert [kernel(torch.zeros(size)) for size in (3, 2, 3)] == [["first", "second"], None, ["first", "second"]]


def test_helion_copies_nothing_while_it_is_timed():
    provider = linear_attention.retention.providers["helion"]
    inputs = linear_attention.retention(t=5, b=2, h=3, k=4, v=8).args
    prepared = provider.prepare(*inputs)
    output = provider.finish(prepared[2], *inputs)
    (upstream,) = torch.autograd.grad(output, prepared[2], torch.randn_like(output))
    assert torch.equal(output, inputs[2])
    assert prepared[3].shape == (2, 3, 5)
    assert all(one.is_contiguous() for one in (*prepared, upstream))


def test_the_table_keeps_the_two_sets_apart_and_doubts_a_missing_peer(monkeypatch, tmp_path, capsys):
    def point(model, kept_out, mode, **times):
        params = {"model": model, "kept_out": kept_out}
        return [case(name, us, params=params, benchmark="gla", mode=mode, rel_error=0.0) for name, us in times.items()]

    rows = point("a", True, "fwd", chunk=10.0, fla_chunk=90.0, helion=20.0)
    rows += point("b", True, "inference", chunk=10.0, fla_chunk=80.0, helion=99.0)
    rows += point("a", True, "fwd_bwd", chunk=10.0, fla_chunk=50.0, helion="skipped")
    rows += point("c", False, "fwd", chunk=10.0, fla_chunk=20.0, helion="wrong")
    write(tmp_path / "models.parquet", rows)
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path])
    importlib.import_module("models").main(tmp_path / "models.parquet")
    kept_out, rest = capsys.readouterr().out.split("Open to tuning")
    assert "| forward | 2 of 2 | 4.00× | 2.00× | 2.5×, 1.5× | yes | a " in kept_out
    assert "| `fwd_bwd` | 1 of 1 | 5.00× | 5.00× | 1.8×, 1.3× | unknown |" in kept_out
    assert "| forward | 1 of 1 | 2.00× | 2.00× | 2.5×, 1.5× | no |" in rest
    assert "gla helion: 1 wrong" in rest
