import pytest
import torch

from farm_kernels.launching import card_of
from farm_kernels.layernorm import LayerNorm, layer_norm
from kernel_checks import DEVICE, DTYPES, assert_replays_the_same_bits, error, precise, randn

ALLOWED = {torch.float32: 2e-6, torch.float16: 6e-4, torch.bfloat16: 5e-3}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs(*shape, dtype=torch.float32):
    return [randn(*size, dtype=dtype, grad=True) for size in (shape, shape[-1:], shape[-1:])]


def results(function, arguments, dy):
    y = function(*arguments)
    return y, *torch.autograd.grad(y, [one for one in arguments if one is not None and one.requires_grad], dy.to(y))


def definition(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    y = centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def assert_right(*arguments, dy=None, function=layer_norm):
    x = arguments[0]
    dy = randn(*x.shape, dtype=x.dtype) if dy is None else dy
    before = [one.clone() for one in (*arguments, dy) if one is not None]
    ours = results(function, arguments, dy)
    assert ours[0].dtype == x.dtype
    for actual, truth in zip(ours, results(definition, [precise(one) for one in arguments], dy), strict=True):
        assert error(actual, truth) <= ALLOWED[x.dtype]
    assert all(map(torch.equal, before, [one for one in (*arguments, dy) if one is not None]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(7,), (5, 1), (2, 3, 17), (67, 512), (13, 760), (9, 1031), (7, 4096), (5, 12288), (4, 16384), (3, 100000)]
)
def test_output_and_gradients_match_the_definition(shape, dtype):
    assert_right(*inputs(*shape, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [5, 96, 384, 1275, 4544])
def test_rows_enough_to_be_cut_into_several_chunks(width, dtype):
    assert_right(*inputs(2 * card_of(torch.device(DEVICE)).multiprocessors + 3, width, dtype=dtype))


@pytest.mark.parametrize("width", [760, 20000])
@pytest.mark.parametrize("weight", ["none", "frozen", "trained"])
@pytest.mark.parametrize("bias", ["none", "frozen", "trained"])
def test_weight_and_bias_are_optional(weight, bias, width):
    made = [None if kind == "none" else randn(width, grad=kind == "trained") for kind in (weight, bias)]
    assert_right(randn(5, width, grad=True), *made)


@pytest.mark.parametrize("width", [1000, 20000])
def test_a_large_mean_does_not_drown_the_spread(width):
    x, weight, bias = inputs(6, width)
    assert_right((x.detach() + 40000).requires_grad_(), weight, bias)


@pytest.mark.parametrize("width", [1000, 1600, 20000])
def test_a_row_of_a_masks_fill_has_the_gradients_of_any_constant_row(width):
    _, weight, bias = inputs(2, width)
    filled, zeros = (torch.full((2, width), one, device=DEVICE, requires_grad=True) for one in (-3e38, 0.0))
    dy = randn(2, width)
    assert all(map(torch.equal, *(results(layer_norm, (x, weight, bias), dy) for x in (filled, zeros))))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_constant_row_gives_the_bias(dtype):
    _, weight, bias = inputs(3, 760, dtype=dtype)
    x = torch.full((3, 760), 1234.567, dtype=dtype, device=DEVICE, requires_grad=True)
    assert torch.equal(layer_norm(x, weight, bias), bias.expand(3, -1))
    assert_right(x, weight, bias)


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (2, 0, 5)])
def test_empty_inputs_give_empty_outputs_and_zero_gradients(shape):
    y, dx, dw, db = results(layer_norm, inputs(*shape), randn(*shape))
    assert y.shape == dx.shape == shape
    assert dw.tolist() == db.tolist() == [0] * shape[-1]


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, :, 3:35], lambda x: x[::2, :, ::2], lambda x: x.transpose(0, 2), lambda x: x[:1].expand(4, -1, -1)],
)
def test_strided_inputs_and_expanded_gradients(view):
    x = view(randn(6, 5, 64)).requires_grad_()
    weight = randn(2 * x.shape[-1])[::2].requires_grad_()
    assert_right(x, weight, None, dy=torch.ones((), device=DEVICE).expand(x.shape))


def test_fp32_parameters_with_half_inputs():
    assert_right(randn(9, 300, dtype=torch.float16, grad=True), *inputs(300)[1:])


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (lambda: (randn(2, 4).long(),), "x"),
        (lambda: (randn(),), "x"),
        (lambda: ([1.0],), "x"),
        (lambda: (randn(2, 4), randn(5)), "weight"),
        (lambda: (randn(2, 4), randn(4).to("meta")), "weight"),
        (lambda: (randn(2, 4), None, randn(4).double()), "bias"),
        (lambda: (randn(2, 4), None, None, -1.0), "eps"),
    ],
)
def test_a_bad_argument_is_named(arguments, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        layer_norm(*arguments())


@pytest.mark.parametrize(("shape", "options"), [(40, {}), (40, {"bias": False}), ((5, 40), {"eps": 0.1})])
def test_the_module_loads_torchs_state(shape, options):
    theirs = torch.nn.LayerNorm(shape, device=DEVICE, **options)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours = LayerNorm(shape, device=DEVICE, **options)
    ours.load_state_dict(theirs.state_dict())
    x = randn(3, 5, 40)
    assert error(ours(x), theirs(x)) < 1e-6


def test_it_compiles_as_one_graph():
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"
    assert_right(*inputs(9, 300), function=torch.compile(layer_norm, fullgraph=True, backend=backend))


@pytest.mark.gpu
def test_autocast_gives_fp32_as_torch_does():
    x, (_, weight, bias) = randn(9, 300, dtype=torch.bfloat16, grad=True), inputs(300)
    dy = randn(9, 300)
    with torch.autocast("cuda", torch.bfloat16):
        ours = results(layer_norm, (x, weight, bias), dy)
        theirs = results(lambda x, w, b: torch.layer_norm(x, (300,), w, b), (x, weight, bias), dy)
    for actual, truth in zip(ours, theirs, strict=True):
        assert actual.dtype == truth.dtype
        assert error(actual, truth) < ALLOWED[actual.dtype]


@pytest.mark.gpu
@pytest.mark.parametrize("width", [512, 12288])
def test_a_cuda_graph_replays_the_same_bits(width):
    arguments, dy = inputs(3000, width, dtype=torch.bfloat16), randn(3000, width, dtype=torch.bfloat16)
    assert_replays_the_same_bits(lambda: results(layer_norm, [one.detach().requires_grad_() for one in arguments], dy))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2**21 + 70, 1024), (2**16 + 70, 2**15)])
def test_offsets_past_two_to_the_31(shape):
    x, dy = (torch.randn(shape, dtype=torch.float16, device="cuda") for _ in range(2))
    dy[:-64] = 0
    _, weight, bias = inputs(shape[1], dtype=torch.float16)
    y, dx, dw, db = results(layer_norm, (x.requires_grad_(), weight, bias), dy)
    truths = results(definition, [precise(one) for one in (x[-64:], weight, bias)], dy[-64:])
    for actual, truth in zip((y[-64:], dx[-64:], dw, db), truths, strict=True):
        assert error(actual, truth) < ALLOWED[torch.float16]
