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

ALLOWED = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
GATED = ["chunk_gla", "fused_chunk_gla", "fused_recurrent_gla"]
STATEFUL = [*GATED, "chunk_retention"]
EVERY = [*STATEFUL, "parallel_retention", "naive_retention"]
# On a card, hard inputs go through the kernels that bf16 takes; the interpreter can check only the others.
MAIN = torch.bfloat16 if DEVICE == "cuda" else torch.float32
SIZE = 128 if DEVICE == "cuda" else 16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs(name, b=1, t=40, h=2, k=SIZE, v=SIZE, dtype=MAIN, states=0):
    made = {part: randn(b, t, h, size, dtype=dtype) for part, size in (("q", k), ("k", k), ("v", v))}
    if name in GATED:
        made["g"] = torch.nn.functional.logsigmoid(randn(b, t, h, k)).to(dtype)
    if states:
        made["initial_state"] = randn(int(states), h, k, v)
    return made


def recurrence(q, k, v, g=None, *, scale=None, initial_state=None, output_final_state=False, cu_seqlens=None):
    """The definition, token by token."""
    if cu_seqlens is not None:
        parts = [
            recurrence(
                *(None if one is None else one[:, begin:end] for one in (q, k, v, g)),
                scale=scale,
                initial_state=None if initial_state is None else initial_state[number : number + 1],
                output_final_state=True,
            )
            for number, (begin, end) in enumerate(itertools.pairwise(cu_seqlens.tolist()))
        ]
        return torch.cat([o for o, _ in parts], 1), torch.cat([s for _, s in parts]) if output_final_state else None
    if g is None:
        gates = [math.log1p(-(2.0 ** (-5 - head))) for head in range(q.shape[2])]
        g = q.new_tensor(gates)[:, None].expand(q.shape)
    state = q.new_zeros(q.shape[0], *q.shape[2:], v.shape[3]) if initial_state is None else initial_state
    outputs = [v[:, :0]]
    for q_t, k_t, v_t, g_t in zip(*(one.unbind(1) for one in (q, k, v, g)), strict=True):
        state = g_t.exp()[..., None] * state + k_t[..., None] * v_t[..., None, :]
        outputs.append((q_t[..., None] * state).sum(-2)[:, None])
    return torch.cat(outputs, 1) * (
        q.shape[3] ** -0.5 if scale is None else scale
    ), state if output_final_state else None


def results(function, tensors, upstream, **options):
    tensors = {name: one.detach().requires_grad_() for name, one in tensors.items()}
    outputs = dict(zip(("o", "final"), function(**tensors, **options), strict=True))
    outputs = {name: one for name, one in outputs.items() if one is not None}
    seeds = [
        upstream.setdefault(name, randn(*one.shape, dtype=one.dtype)).to(one.dtype) for name, one in outputs.items()
    ]
    gradients = torch.autograd.grad(list(outputs.values()), list(tensors.values()), seeds, materialize_grads=True)
    return outputs | {f"d{name}": gradient for name, gradient in zip(tensors, gradients, strict=True)}


def assert_right(name, tensors, upstream=None, function=None, **options):
    upstream = upstream or {}
    if "initial_state" in tensors:
        options["output_final_state"] = True
    before = [one.clone() for one in tensors.values()]
    actual = results(function or getattr(ours, name), tensors, upstream, **options)
    truth = results(recurrence, {part: precise(one) for part, one in tensors.items()}, upstream, **options)
    assert actual.keys() == truth.keys()
    assert actual["o"].dtype == tensors["v"].dtype
    # Where the truth is exactly zero, as dg is for a single token, the bound is absolute.
    errors = {part: error(actual[part], one, 1e-30 if one.any() else 1e-2) for part, one in truth.items()}
    assert all(value < ALLOWED[tensors["v"].dtype] for value in errors.values()), errors
    assert all(map(torch.equal, before, tensors.values()))
    return errors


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


@pytest.fixture
def wide(monkeypatch):
    """Makes inputs whose heads are so many tiles wide, and checks that they took the wide scan."""
    tile, taken = 128 if DEVICE == "cuda" else 16, []
    card = dataclasses.replace(launching.card_of(torch.device(DEVICE)), multiprocessors=132)
    monkeypatch.setattr(scans, "card_of", lambda device: card)
    if DEVICE != "cuda":
        monkeypatch.setattr(launching, "card_of", lambda device: dataclasses.replace(card, is_hopper_or_later=True))
        small = configs.Config(tile, tile, 4, 3, by_engine=True)
        monkeypatch.setattr(
            scans, "wide_config", lambda k, *_, **__: dataclasses.replace(small, tiles=1 + (k.shape[3] > tile))
        )
    elif not card.has_hoppers_shared_memory or card.has_tensor_memory:
        pytest.skip("needs Hopper, or the interpreter")
    monkeypatch.setattr(scans.wide_scan, "pre_run_hooks", [lambda *_, **__: taken.append(None)])
    yield lambda name, keys, values, **others: inputs(name, k=int(keys * tile), v=int(values * tile), **others)
    assert taken


@pytest.mark.parametrize(("keys", "values"), [(1, 2), (1.5, 1.25), (2.5, 0.75)])
@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_wide_heads(wide, name, keys, values):
    assert_right(name, wide(name, keys, values, b=2, t=70, h=1 + (keys == 1), states=2), scale=-0.3)


@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_wide_heads_run_in_spans(wide, name, monkeypatch):
    launched = []
    monkeypatch.setattr(scans.carry_over_spans, "pre_run_hooks", [lambda *_, **__: launched.append(None)])
    tensors = wide(name, 2, 1, t=600 if DEVICE == "cuda" else 300, h=1, states=1)
    if name in GATED:
        tensors["g"] *= 0.01
    assert_right(name, tensors)
    assert len(launched) >= 3


@pytest.mark.parametrize("gate", [0.5, -5, -1e30, -math.inf])
def test_strong_gates_in_one_chunk_of_a_wide_head(wide, gate):
    tensors = wide("chunk_gla", 2, 1, t=130, h=1, states=1)
    tensors["g"] *= 0.1
    tensors["g"][:, 64 : 96 if gate == -5 else 65, :, 3:] = gate
    assert_right("chunk_gla", tensors)


@pytest.mark.parametrize("name", ["chunk_gla", "chunk_retention"])
def test_the_engine_takes_any_stride_on_an_axis_of_size_1(wide, name):
    def oddly_strided(tensor):
        return tensor.as_strided(tensor.shape, (*tensor.stride()[:2], 1, 1))

    tensors = {part: oddly_strided(one) for part, one in wide(name, 2, 1, t=5, h=1).items()}
    assert_right(name, tensors, {"o": oddly_strided(randn(*tensors["v"].shape, dtype=MAIN))})
