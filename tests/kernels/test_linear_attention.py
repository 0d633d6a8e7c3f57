import dataclasses
import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from farm_kernels import launching
from farm_kernels import linear_attention as ours
from farm_kernels.linear_attention import configs, decoding, reference, scans
from kernel_checks import DEVICE, DTYPES, assert_replays_the_same_bits, error, precise, randn
from linear_attention_cases import (
    ALLOWED,
    EVERY,
    GATED,
    MAIN,
    SIZE,
    STATEFUL,
    assert_right,
    inputs,
    recurrence,
    results,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", EVERY)
def test_output_and_gradients_match_the_recurrence(name, dtype):
    assert_right(name, inputs(name, b=2, t=70 if name != "fused_recurrent_gla" else 9, dtype=dtype), scale=-0.3)


@pytest.mark.parametrize("t", [0, 1, 63])
@pytest.mark.parametrize("name", STATEFUL)
def test_states_flow_in_and_out(name, t):
    assert_right(name, inputs(name, t=t, states=1))


@pytest.mark.parametrize("gate", [0, -1.7, -3.4, -5, -20])
@pytest.mark.parametrize("name", GATED[1:])
def test_constant_gates(name, gate):
    tensors = inputs(name, t=130 if DEVICE == "cuda" else 40, states=1)
    tensors["g"].fill_(gate)
    assert_right(name, tensors)


@pytest.mark.parametrize("name", GATED)
def test_gates_that_let_the_state_grow(name):
    tensors = inputs(name, t=70, h=1, states=1)
    assert_right(name, tensors | {"g": 0.01 + 0.1 * torch.randn_like(tensors["g"])})


@pytest.mark.parametrize("reset", [-1e30, -math.inf])
@pytest.mark.parametrize("name", GATED)
def test_a_reset_hides_none_of_the_gates_around_it(name, reset):
    tensors = inputs(name, t=45 if name == "fused_recurrent_gla" else 600, h=2 if DEVICE == "cuda" else 1, states=1)
    tensors["g"] *= 0.1
    tensors["g"][:, 37] = reset
    tensors["g"][:, 5, :, 3] = reset
    assert_right(name, tensors)


@pytest.mark.parametrize(("k", "v"), [(60, 100), (256, 24), (1, 131)])
@pytest.mark.parametrize("name", EVERY[1:5])
def test_awkward_head_sizes(name, k, v):
    t = 70 if DEVICE == "cuda" or name != "fused_recurrent_gla" else 3
    assert_right(name, inputs(name, t=t, h=1, k=k, v=v, states=name in STATEFUL))


@pytest.mark.parametrize("name", EVERY[3:])
def test_24_heads_of_retention(name):
    assert_right(name, inputs(name, t=33, h=24, k=16, v=16))


@pytest.mark.parametrize("bounds", [[0, 0, 16], [0, 33, 33, 34, 70]])
@pytest.mark.parametrize("name", STATEFUL[1:])
def test_each_sequence_has_its_own_state(name, bounds):
    tensors = inputs(name, t=bounds[-1], h=1, states=len(bounds) - 1)
    if name in GATED:
        tensors["g"][:, 10] = -math.inf
    assert_right(name, tensors, cu_seqlens=torch.tensor(bounds, dtype=torch.int32, device=DEVICE))


@pytest.mark.parametrize("bounds", [None, [0, 530, 530, 900]])
@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_few_heads_and_long_sequences_run_in_spans(name, bounds, monkeypatch):
    large_card = dataclasses.replace(scans.card_of(torch.device(DEVICE)), multiprocessors=132)
    monkeypatch.setattr(scans, "card_of", lambda device: large_card)
    launched = []
    monkeypatch.setattr(scans.carry_over_spans, "pre_run_hooks", [lambda *_, **__: launched.append(None)])
    tensors = inputs(name, t=900, h=1, states=3 if bounds else 1)
    if name in GATED:
        tensors["g"] *= 0.01
    assert_right(name, tensors, cu_seqlens=bounds and torch.tensor(bounds, device=DEVICE))
    assert launched


@pytest.mark.parametrize(
    "name", ["chunk_gla", "fused_recurrent_gla", "fused_chunk_retention", "fused_recurrent_retention"]
)
def test_flas_keywords_and_states_with_their_values_first(name):
    def as_fla_calls(initial_state, g=None, **others):
        gates = {} if g is None else {"gk" if "recurrent" in name else "g": g}
        o, final = getattr(ours, name)(**others, **gates, initial_state=initial_state.mT, state_v_first=True)
        assert final.is_contiguous()
        return o, final.mT

    bounds = torch.tensor([0, 2, 5], device=DEVICE)
    assert_right(name, inputs(name, t=5, k=8, v=24, states=2), function=as_fla_calls, cu_seqlens=bounds, scale=0.3)


@pytest.mark.parametrize(("v_first", "bounds"), [(False, None), (True, [0, 1, 1, 3])])
@pytest.mark.parametrize("name", ["fused_recurrent_gla", "fused_recurrent_retention"])
def test_a_step_of_decoding_is_one_launch(name, v_first, bounds, monkeypatch):
    launched = []
    monkeypatch.setattr(decoding.decoding_step, "pre_run_hooks", [lambda *_, **__: launched.append(None)])
    tensors = inputs(name, b=1 if bounds else 3, t=3 if bounds else 1, k=100, v=40, states=3)
    options = {"output_final_state": True, "cu_seqlens": bounds and torch.tensor(bounds, device=DEVICE)}
    truths = recurrence(**{part: precise(one) for part, one in tensors.items()}, **options)
    state = tensors.pop("initial_state")
    state = state.mT.contiguous() if v_first else state
    before = state.clone()
    o, final = getattr(ours, name)(**tensors, **options, initial_state=state, state_v_first=v_first)
    assert max(map(error, (o, final.mT if v_first else final), truths)) < ALLOWED[MAIN]
    assert (len(launched), torch.equal(state, before)) == (1, True)


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("chunk_gla", "return_intermediate_states"),
        *(("fused_recurrent_gla", argument) for argument in ("gv", "reverse", "out")),
        *(("fused_recurrent_retention", argument) for argument in ("reverse", "out")),
        *(("parallel_retention", argument) for argument in ("output_attentions", "cu_seqlens")),
    ],
)
def test_what_is_not_computed_is_refused_by_name(name, argument):
    with pytest.raises(NotImplementedError, match=f"^{argument} "):
        getattr(ours, name)(**inputs(name), **{argument: True})


def test_heads_that_fill_half_the_card_run_their_outputs_in_two_spans(monkeypatch):
    card = dataclasses.replace(scans.card_of(torch.device(DEVICE)), multiprocessors=1)
    monkeypatch.setattr(scans, "card_of", lambda device: card)
    monkeypatch.setattr(scans, "_FEWEST_CHUNKS_IN_HALF", 4)
    launched = []
    monkeypatch.setattr(scans.carry_over_spans, "pre_run_hooks", [lambda *_, **__: launched.append(None)])
    tensors = inputs("chunk_gla", t=230, h=1, k=16, v=16, dtype=torch.float32, states=1)
    assert_right("chunk_gla", tensors | {"g": tensors["g"] * 0.01})
    assert len(launched) == 2  # for o and dv, and not for the states


def test_retentions_dk_and_dv_share_the_pass_that_finds_where_their_spans_start(monkeypatch):
    large_card = dataclasses.replace(scans.card_of(torch.device(DEVICE)), multiprocessors=132)
    monkeypatch.setattr(scans, "card_of", lambda device: large_card)
    launched = []
    monkeypatch.setattr(scans.carry_over_spans, "pre_run_hooks", [lambda *_, **__: launched.append(None)])
    assert_right("chunk_retention", inputs("chunk_retention", b=1, t=600, h=1, k=80, v=24, states=1))
    assert len(launched) == 3  # for o, for dq, and for those two


def test_fused_chunk_never_splits(monkeypatch):
    monkeypatch.setattr(scans, "carry_over_spans", None)
    assert_right("fused_chunk_gla", inputs("fused_chunk_gla", b=1, t=600, h=1))


@pytest.mark.parametrize("name", EVERY[1:5])
def test_strided_inputs_and_expanded_gradients(name):
    tensors = {part: one.transpose(1, 2)[:, ::2] for part, one in inputs(name, t=2, h=14).items()}
    assert_right(name, tensors, {"o": torch.ones((), dtype=MAIN, device=DEVICE).expand(1, 7, 2, SIZE)})


@pytest.mark.parametrize("gate", [None, -5.0])
def test_gates_may_be_fp32_beside_narrower_tokens(gate):
    tensors = inputs("chunk_gla", t=70, dtype=torch.bfloat16 if DEVICE == "cuda" else torch.float16)
    gates = torch.nn.functional.logsigmoid(randn(*tensors["g"].shape))
    assert_right("chunk_gla", tensors | {"g": gates if gate is None else gates + gate})


@pytest.mark.parametrize("shape", [{"b": 0}, {"h": 0}, {"k": 0}, {"v": 0}, {"t": 0}])
@pytest.mark.parametrize("name", EVERY)
def test_empty_inputs_give_zeros(name, shape):
    found = results(getattr(ours, name), tensors := inputs(name, **shape), {})
    assert found["o"].shape == tensors["v"].shape
    assert not any(one.any() for one in found.values())


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("q", lambda: randn(4, 2, SIZE)),
        ("k", lambda: randn(1, 41, 2, SIZE, dtype=MAIN)),
        ("v", lambda: randn(1, 40, 2, SIZE, dtype=torch.float16)),
        ("g", lambda: randn(1, 40, 2)),
        ("scale", lambda: torch.ones((), requires_grad=True)),
        ("scale", lambda: "a"),
        ("g", lambda: randn(1, 40, 2, SIZE).to("meta")),
        ("initial_state", lambda: randn(2, 2, SIZE, SIZE)),
        ("cu_seqlens", lambda: randn(3)),
        ("cu_seqlens", lambda: torch.zeros(1, dtype=torch.int32, device=DEVICE)),
    ],
)
def test_a_bad_argument_is_named(argument, value):
    with pytest.raises(ValueError, match=f"^{argument} "):
        ours.chunk_gla(**inputs("chunk_gla") | {argument: value()})


@pytest.mark.parametrize("name", ["fused_chunk_gla", "chunk_retention", "parallel_retention"])
def test_it_compiles_as_one_graph(name):
    compiled = torch.compile(
        getattr(ours, name), fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager"
    )
    assert_right(name, inputs(name, states=name in STATEFUL), function=compiled)


def test_it_compiles_with_one_tensor_given_twice():
    def tied(function):
        return lambda q, v: function(q, q, v)

    compiled = torch.compile(tied(ours.chunk_retention), fullgraph=True, backend="aot_eager")
    tensors, upstream = {part: one for part, one in inputs("chunk_retention").items() if part != "k"}, {}
    expected = results(tied(ours.chunk_retention), tensors, upstream)
    assert max(error(one, expected[part]) for part, one in results(compiled, tensors, upstream).items()) < ALLOWED[MAIN]


@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_autocast_sets_the_dtype_of_the_products(name):
    tensors, dtype = inputs(name, dtype=torch.float32), torch.bfloat16 if DEVICE == "cuda" else torch.float16
    with torch.autocast(DEVICE, dtype):
        o, _ = getattr(ours, name)(**tensors)
    assert o.dtype == dtype
    assert error(o, recurrence(**{part: precise(one) for part, one in tensors.items()})[0]) < ALLOWED[dtype]


@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_the_benchmarks_reference_is_the_recurrence(name, monkeypatch):
    monkeypatch.setattr(reference, "_PIECE_ELEMENTS", 32 * 2 * 8)
    tensors, upstream = {part: one.double() for part, one in inputs(name, t=77, k=8, v=5).items()}, {}
    function = reference.reference_gla if name in GATED else reference.reference_retention
    if name in GATED:
        tensors["g"][:, 20] = -math.inf
    actual = results(lambda **given: (function(**given), None), tensors, upstream)
    for part, truth in results(recurrence, tensors, upstream).items():
        assert error(actual[part], truth) < 1e-13


@pytest.mark.gpu
@pytest.mark.parametrize("name", EVERY[:5])
def test_a_long_sequence(name):
    print(name, assert_right(name, inputs(name, t=4096)))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_a_thread_that_has_not_used_cuda_yet(name):
    tensors = inputs(name, t=128)
    expected = getattr(ours, name)(**tensors)[0].clone()  # the next output then needs no new memory
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(getattr(ours, name), **tensors).result()[0], expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "k", "v"),
    [
        *itertools.product([torch.bfloat16], *[[16, 32, 64, 128]] * 2),
        *itertools.product([torch.float16], *[[16, 32, 64]] * 2),
        *((torch.float32, size, size) for size in (16, 32, 64)),
    ],
)
def test_every_tile_size_in_both_forms(dtype, k, v):
    """Each is compiled apart, and a compiler may get one of them wrong."""
    tensors = inputs("fused_chunk_gla", t=200, k=k, v=v, dtype=dtype, states=k == v)
    assert_right("fused_chunk_gla", tensors)
    tensors["g"][:, 64:128] *= 8
    assert_right("fused_chunk_gla", tensors)
    assert_right("chunk_retention", inputs("chunk_retention", t=200, k=k, v=v, dtype=dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("name", EVERY[1:5])
def test_more_than_65535_heads(name):
    assert_right(name, inputs(name, b=4096, t=5, h=16, k=16, v=16))


@pytest.mark.gpu
@pytest.mark.parametrize("name", EVERY[1:5])
def test_offsets_past_two_to_the_31(name):
    last, upstream = inputs(name, t=128), {}
    expected = results(getattr(ours, name), last, upstream)
    copies = 2**31 // last["q"].numel() + 2
    many = {part: one.expand(copies, -1, -1, -1) for part, one in last.items()}
    if torch.cuda.mem_get_info()[0] < 70 * 2**30:
        pytest.skip("needs 70 GB of free memory")
    found = results(getattr(ours, name), many, {"o": upstream["o"].expand(copies, -1, -1, -1)})
    assert all(torch.equal(found[part][-1:], one) for part, one in expected.items())
    del found
    torch.cuda.empty_cache()


@pytest.mark.gpu
@pytest.mark.parametrize("name", EVERY[:5])
def test_a_cuda_graph_replays_the_same_bits(name):
    tensors, upstream = inputs(name, b=8, t=1000), {}
    assert_replays_the_same_bits(lambda: list(results(getattr(ours, name), tensors, upstream).values()))


@pytest.mark.skipif(DEVICE == "cuda", reason="on Hopper, the other tests take this path")
def test_the_copy_engines_coordinates_in_the_interpreter(monkeypatch):
    hopper = dataclasses.replace(launching.card_of(torch.device(DEVICE)), is_hopper_or_later=True)
    monkeypatch.setattr(launching, "card_of", lambda device: hopper)
    monkeypatch.setattr(scans, "config_for", lambda *_: configs.Config(16, 16, 4, 2, by_engine=True))
    assert_right("chunk_gla", inputs("chunk_gla", b=2, t=45, k=24, v=20, states=2))
