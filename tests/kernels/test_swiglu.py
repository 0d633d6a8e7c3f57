import weakref

import pytest
import torch
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

from farm_kernels.swiglu import SwiGLU, benchmark, passes, swiglu, swiglu_packed
from farm_kernels.swiglu.reference import decomposed_swiglu, eager_swiglu
from kernel_checks import DEVICE, DTYPES, assert_replays_the_same_bits, error, precise, randn
from swiglu_cases import ALLOWED, HALVES, assert_right, definition, inputs, results, upstream

NAMES = ["x", "w1", "b1", "w2", "b2", "w3", "b3"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def packed(x, w1, b1, w2, b2, w3, b3):
    return swiglu_packed(x, torch.stack((w1, w2)), None if b1 is None else torch.stack((b1, b2)), w3, b3)


both_forms = pytest.mark.parametrize("function", [swiglu, packed])


def under_autocast(function, dtype):
    return torch.autocast(DEVICE, dtype)(function)


@both_forms
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(37, 123, 431, 123), (1, 64, 96, 64), ((2, 3, 23), 17, 31, 5), ((), 40, 24, 8)])
def test_output_and_gradients_match_the_definition(shape, dtype, function):
    assert_right(inputs(*shape, dtype=dtype), function)


@pytest.mark.parametrize("shape", [(9, 1, 7, 3), (9, 7, 1, 3), (9, 7, 3, 1), (1, 1, 1, 1)])
def test_sizes_of_one(shape):
    assert_right(inputs(*shape))


@pytest.mark.parametrize("missing", [["b1"], ["b2"], ["b3"], ["b1", "b2"], ["b1", "b2", "b3"]])
def test_each_bias_is_optional(missing):
    operands = inputs(9, 24, 40, 16, torch.float16)
    assert_right([None if name in missing else one for name, one in zip(NAMES, operands, strict=True)])


@pytest.mark.parametrize("only", NAMES)
def test_any_one_operand_may_be_trained_alone(only):
    operands = inputs(9, 24, 40, 16, torch.float16)
    assert_right([one.requires_grad_(name == only) for name, one in zip(NAMES, operands, strict=True)])


@both_forms
@pytest.mark.parametrize("dtype", DTYPES)
def test_inference_gives_the_training_output(dtype, function):
    operands = inputs(9, 24, 40, 16, dtype)
    with torch.no_grad():
        y = function(*operands)
    assert torch.equal(y, function(*operands))


@both_forms
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("shape", "bias"), [((4099, 7, 3), True), ((24, 16, 5), False), ((1, 1, 1), True)])
def test_inference_on_one_token(shape, bias, dtype, function, monkeypatch):
    monkeypatch.setattr(passes, "hidden_and_slopes", None)
    operands = inputs(1, *shape, dtype, bias)
    operands[:3] = (one if one is None else torch.stack((one, one), -1)[..., 1] for one in operands[:3])
    with torch.no_grad():
        for _ in range(3):  # the last is a replay
            assert error(function(*operands), definition(*map(precise, operands))) <= ALLOWED[dtype]


@pytest.mark.parametrize("shape", [(24, 40, 16), (0, 8, 8), (8, 0, 8), (8, 8, 0)])
def test_one_token_may_train_the_last_layer_alone(shape):
    operands = zip(NAMES, inputs(1, *shape), strict=True)
    assert_right([one.requires_grad_(name in ("w3", "b3")) for name, one in operands])


@pytest.mark.parametrize("dtype", DTYPES)
def test_preactivations_of_plus_and_minus_100(dtype):
    operands = inputs(9, 24, 40, 16, dtype)
    operands[2] = torch.tensor([100, -100] * 20, dtype=dtype, device=DEVICE, requires_grad=True)
    operands[4] = torch.tensor([100, 100, -100, -100] * 10, dtype=dtype, device=DEVICE, requires_grad=True)
    assert_right(operands, dy=upstream(operands) / 16)  # the gradient of w3 must fit in fp16


@both_forms
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", [(0, 8, 8, 8), ((2, 0), 8, 8, 8), (3, 0, 8, 8), (3, 8, 0, 8), (3, 8, 8, 0)])
def test_any_size_may_be_zero(shape, dtype, function):
    assert_right(inputs(*shape, dtype=dtype), function)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    "restride",
    [
        lambda one: torch.stack((one, one), -1)[..., 1],
        lambda one: one.t().contiguous().t(),
        lambda one: torch.cat((one.flatten()[:1], one.flatten()))[1:].view(one.shape),
    ],
    ids=["every other", "transposed", "misaligned"],
)
def test_strided_inputs_and_expanded_gradients(restride, dtype):
    operands = [restride(one.detach()).requires_grad_() for one in inputs(9, 24, 40, 16, dtype)]
    assert_right(operands, dy=torch.ones((), dtype=dtype, device=DEVICE).expand(9, 16))


def test_an_expanded_input():
    operands = inputs(1, 24, 40, 16, torch.float16)
    assert_right([operands[0].detach().expand(3, 5, 24).requires_grad_(), *operands[1:]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("first", "second"), [(0, 48), (48, 0), (0, 0), (8, 0)])
def test_the_two_weights_may_lie_anywhere_in_memory(first, second, dtype):
    operands, pool = inputs(9, 24, 40, 16, dtype), randn(88, 24, dtype=dtype) / 5
    operands[1], operands[3] = (pool[start : start + 40].requires_grad_() for start in (first, second))
    assert_right(operands)


@both_forms
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("lowered", [[], ["x"], NAMES[1:], ["w1", "b3"]])
def test_autocast_lowers_the_output_and_leaves_each_gradient_its_dtype(lowered, dtype, function):
    operands = zip(NAMES, inputs(70, 72, 80, 24, dtype), strict=True)
    operands = [one if name in lowered else one.detach().float().requires_grad_() for name, one in operands]
    assert_right(operands, under_autocast(function, dtype), upstream(operands, dtype))


def test_a_retained_graph_gives_the_same_gradients_again():
    operands = inputs(9, 24, 40, 16, torch.float16)
    y, dy = swiglu(*operands), upstream(operands)
    first = torch.autograd.grad(y, operands, dy, retain_graph=True)
    assert all(map(torch.equal, first, torch.autograd.grad(y, operands, dy)))
    with pytest.raises(RuntimeError, match="a second time"):
        torch.autograd.grad(y, operands, dy)


def test_backward_frees_the_hidden_layer_and_reuses_the_slopes(monkeypatch):
    operands, seen = inputs(9, 24, 40, 16), []
    y = swiglu(*operands)
    hidden, original = weakref.ref(y.grad_fn.saved_tensors[4]), passes.preactivation_gradients

    def watched(dy, w3, slopes, *rest):
        gradients, sums = original(dy, w3, slopes, *rest)
        seen.append((hidden() is None, gradients.data_ptr() == slopes.data_ptr()))
        return gradients, sums

    monkeypatch.setattr(passes, "preactivation_gradients", watched)
    y.sum().backward(retain_graph=True)
    y.sum().backward()
    assert seen == [(False, False), (True, True)]


def test_it_works_under_checkpointing_and_its_output_may_be_changed_in_place():
    assert_right(inputs((2, 5), 24, 40, 16), lambda *given: checkpoint(swiglu, *given, use_reentrant=False).mul_(1))


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("x", lambda x: x.long()),
        ("x", lambda x: x.sum()),
        ("x", lambda x: [1.0]),
        ("w1", lambda w: w[:, 1:]),
        ("w1", lambda w: w[0]),
        ("w1", lambda w: w.half()),
        ("b1", lambda b: b[1:]),
        ("w2", lambda w: w[1:]),
        ("w2", lambda w: None),
        ("b2", lambda b: b.to("meta")),
        ("w3", lambda w: w.T),
        ("b3", lambda b: b[None]),
    ],
)
def test_a_bad_argument_is_named(name, spoil):
    operands = dict(zip(NAMES, inputs(2, 4, 6, 3), strict=True))
    with pytest.raises(ValueError, match=f"^{name} "):
        swiglu(**operands | {name: spoil(operands[name])})


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: swiglu_packed(randn(2, 4), randn(12, 4), None, randn(3, 6), None), "w12"),
        (lambda: swiglu_packed(randn(2, 4), randn(3, 6, 4), None, randn(3, 6), None), "w12"),
        (lambda: swiglu_packed(randn(2, 4), randn(2, 6, 4), randn(12), randn(3, 6), None), "b12"),
        (lambda: SwiGLU(4, 6, device=DEVICE)(randn(2, 5)), "x"),
        (lambda: SwiGLU(4, 8 / 3), "hidden_features"),
    ],
)
def test_a_bad_argument_of_the_packed_form_is_named(call, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        call()


@pytest.mark.parametrize(("options", "outputs"), [({}, 24), ({"out_features": 7, "bias": False}, 7)])
def test_the_module_is_two_linear_layers(options, outputs):
    module, x, dy = SwiGLU(24, 40, device=DEVICE, **options), randn(3, 5, 24), randn(3, 5, outputs)
    a, b = module.w12(x).chunk(2, -1)
    parameters = list(module.parameters())
    ours, theirs = ([y, *torch.autograd.grad(y, parameters, dy)] for y in (module(x), module.w3(a * a.sigmoid() * b)))
    assert len(parameters) == (2 if options else 4)
    assert max(map(error, ours, theirs)) < ALLOWED[torch.float32]


class Doubling(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("name", ["w12", "w3"])
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: setattr(layer, "__class__", Doubling),
        lambda layer: layer.register_forward_hook(lambda _layer, _inputs, y: 2 * y),
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5).weight_orig.data.mul_(2),
    ],
    ids=["adapter", "hook", "pruning"],
)
def test_the_module_calls_a_layer_that_is_no_longer_plain(change, name):
    module, x = SwiGLU(24, 40, device=DEVICE), randn(5, 24)
    change(getattr(module, name))
    y = module(x)
    a, b = module.w12(x).chunk(2, -1)
    assert error(y, module.w3(a * a.sigmoid() * b)) < ALLOWED[torch.float32]


def test_a_plain_module_compiles_as_one_graph_of_our_kernels():
    graphs, module = [], SwiGLU(24, 40, device=DEVICE)
    with torch.no_grad():
        torch.compile(module, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(randn(5, 24))
    assert "farm_kernels.swiglu_hidden" in graphs[0].code


@both_forms
@pytest.mark.parametrize("autocasts", [False, True])
def test_it_compiles_as_one_graph(function, autocasts):
    compiled = torch.compile(function, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager")
    operands = [one.detach().float().requires_grad_() for one in inputs((2, 5), 24, 40, 16, torch.float16)]
    if autocasts:
        assert_right(operands, under_autocast(compiled, torch.float16), upstream(operands, torch.float16))
    else:
        assert_right(operands, compiled)


def test_a_compiled_backward_pass_keeps_its_precision_in_a_region_of_autocast():
    compiled = torch.compile(swiglu, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager")
    operands = inputs(9, 24, 40, 16)
    y, dy = compiled(*operands), upstream(operands)
    with torch.autocast(DEVICE, torch.bfloat16):
        gradients = torch.autograd.grad(y, operands, dy)
    truths = results(definition, [precise(one) for one in operands], dy)[1:]
    assert max(map(error, gradients, truths)) <= ALLOWED[torch.float32]


@pytest.mark.parametrize("function", [eager_swiglu, decomposed_swiglu])
@pytest.mark.parametrize("bias", [False, True])
def test_the_torch_providers_match_the_definition(function, bias):
    assert_right(inputs((2, 5), 24, 40, 16, bias=bias), function)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("name", ["packed", "fused", "decomposed"])
def test_the_benchmarks_providers_agree_under_autocast(name, bias):
    with torch.device(DEVICE):
        made = benchmark.swiglu(9, 24, 40, torch.float32, bias, autocast=True)
    provider = benchmark.swiglu.providers[name]
    with torch.autocast(DEVICE, made.autocast):
        y = provider.function(*(provider.prepare(*made.args) if provider.prepare else made.args))
    assert y.dtype == torch.float16
    assert (
        error(y, definition(*[None if one is None else one.half().double() for one in made.args]))
        < ALLOWED[torch.float16]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(4440, 1536, 2736, 1536), (4728, 1536, 2736, 1536), (9001, 1000, 1048, 520)])
def test_sizes_that_fill_the_card(shape, dtype, bias):
    assert_right(inputs(*shape, dtype, bias))


@pytest.mark.gpu
def test_a_cuda_graph_replays_the_same_bits():
    operands = inputs(4728, 1536, 2736, 1536, torch.bfloat16)
    dy = upstream(operands)
    assert_replays_the_same_bits(lambda: results(swiglu, [one.detach().requires_grad_() for one in operands], dy))


@pytest.mark.gpu
@pytest.mark.parametrize("width", [520, 123])
def test_offsets_past_two_to_the_31(width):
    rows = 2**19 + 70
    operands, dy = inputs(rows, width, 4096, width, torch.float16), randn(rows, width, dtype=torch.float16)
    dy[:-64] = 0
    y, dx, *gradients = results(swiglu, operands, dy)
    truths = results(definition, [precise(one) for one in (operands[0][-64:], *operands[1:])], dy[-64:])
    for actual, truth in zip((y[-64:], dx[-64:], *gradients), truths, strict=True):
        assert error(actual, truth) < ALLOWED[torch.float16]


@pytest.mark.gpu
def test_both_passes_take_a_quarter_less_memory_than_eagers():
    operands = inputs(9456, 1536, 2736, 1536, torch.bfloat16)
    dy = upstream(operands)

    def peak(function):
        results(function, operands, dy)  # cuBLAS allocates its workspace once
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        results(function, operands, dy)
        return torch.cuda.max_memory_allocated() - before

    assert peak(swiglu) <= 0.75 * peak(eager_swiglu)
