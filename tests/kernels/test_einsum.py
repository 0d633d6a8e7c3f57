"""einsum as its callers see it."""

import random
import re
import string

import pytest
import torch

from einsum_cases import ALLOWED, assert_right, random_case, table
from farm_kernels.einsum import benchmark, einsum
from kernel_checks import DEVICE, DTYPES, error, precise, randn

CONVOLUTION = "nc(h+r)(w+s),crsk->nkhw"
SHIFTED = "nc(h + sh[c])(w + sw[c]),ck->nkhw"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("seed", range(60))
def test_random_specs_match_the_definition(seed):
    assert_right(*random_case(random.Random(seed), torch.float32 if seed % 2 else torch.float16))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("spec", "a", "b", "out_shape"),
    [
        ("mk,kn->mn", (17, 129), (129, 13), None),
        ("mk,kn->mn", (1, 1), (1, 1), None),
        ("nths,hes->nhte", (2, 5, 2, 16), (2, 7, 16), None),
        ("nhte,nths->hes", (2, 2, 17, 3), (2, 17, 2, 5), None),
        (CONVOLUTION, (2, 3, 6, 9), (3, 2, 5, 4), (2, 4, 5, 5)),
        (CONVOLUTION, (1, 1, 1, 1), (1, 1, 1, 1), (1, 1, 1, 1)),
        (CONVOLUTION, (1, 2, 3, 3), (2, 2, 5, 3), (1, 3, 4, 6)),  # filters and output overhang the image
        ("nc(d+t)(h+r)(w+s),ctrsk->nkdhw", (1, 2, 3, 4, 4), (2, 2, 2, 2, 3), (1, 3, 2, 3, 3)),
        ("c(h+h+r),crk->kh", (3, 11), (3, 3, 2), (2, 5)),  # a stride of two
        ("iij,jkk->ik", (4, 4, 3), (3, 5, 5), None),
        ("iu,vj->ij", (4, 3), (2, 5), None),
        ("i,j->jzi", (4,), (5,), (5, 3, 4)),
        ("ab,ab->ba", (5, 7), (5, 7), None),
        ("i,i->", (700,), (700,), None),
        (" , -> ", (), (), None),
    ],
)
def test_awkward_specs_and_sizes(spec, a, b, out_shape, dtype):
    assert_right(spec, randn(*a, dtype=dtype), randn(*b, dtype=dtype), out_shape)


@pytest.mark.parametrize(
    ("spec", "a", "b", "out_shape"),
    [
        ("mk,kn->mn", (0, 3), (3, 4), (0, 4)),
        ("mk,kn->mn", (2, 0), (0, 4), (2, 4)),
        ("(h+r),r->h", (0,), (3,), (5,)),
        ("i,i->z", (3,), (3,), (0,)),
    ],
)
def test_an_empty_sum_is_zero(spec, a, b, out_shape):
    assert torch.equal(einsum(spec, randn(*a), randn(*b), out_shape), torch.zeros(out_shape, device=DEVICE))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [5, 16])
def test_shifts_larger_than_the_image_read_zeros(width, dtype):
    tables = {"sh": table([0, 3, -3, 99, 2**32, 1, 0, -(2**63)]), "sw": table([width, 1, 0, 0, 0, 1 - width, 2**32, 0])}
    x, filters = randn(2, 8, 4, width, dtype=dtype), randn(8, 3, dtype=dtype)
    assert_right(SHIFTED, x, filters, (2, 3, 4, width), tables)


def test_huge_entries_of_two_tables_may_cancel():
    tables = {"up": table([2**40, 2**40 + 1]), "down": table([1 - 2**40, -(2**40), 7])}
    assert_right("(up[i] + down[j]),j->i", randn(3), randn(3), (2,), tables)


def test_tables_may_change_between_calls():
    x, filters, shifts = randn(1, 6, 4, 8, dtype=torch.half), randn(6, 3, dtype=torch.half), table([[0, 0]] * 6)
    for _ in range(3):
        assert_right(SHIFTED, x, filters, (1, 3, 4, 8), {"sw": shifts[:, 1], "sh": shifts[:, 0]})
        shifts.random_(-2, 3)


def test_offsets_past_two_to_the_31():
    memory = torch.empty(2**31 + 64, dtype=torch.half, device=DEVICE)  # on a CPU, only what is touched is allotted
    far = memory.as_strided((3, 32), (2**30 + 8, 1)).copy_(randn(3, 32))
    assert_right("mk,kn->mn", far, randn(32, 5, dtype=torch.half))
    assert_right("km,kn->mn", far, randn(3, 5, dtype=torch.half))
    assert_right("(t[m])(k+j),kn->mnj", far, randn(8, 5, dtype=torch.half), (2, 5, 8), {"t": table([2, 1])})


def gradients(function, spec, a, b, dy):
    y = function(spec, a, b)
    return torch.autograd.grad(y, (a, b), dy.to(y.dtype))


@pytest.mark.parametrize("seed", range(15))
def test_random_plain_specs_have_torchs_gradients(seed):
    spec, a, b, _, _ = random_case(random.Random(seed), torch.float32, plain=True)
    a, b = a.requires_grad_(), b.requires_grad_()
    dy = torch.randn_like(torch.einsum(spec, a, b))
    ours, truths = gradients(einsum, spec, a, b, dy), gradients(torch.einsum, spec, precise(a), precise(b), dy)
    assert all(error(*pair, least_size=1) < ALLOWED[torch.float32] for pair in zip(ours, truths, strict=True))


def test_an_expanded_gradient_reaches_a_diagonal_through_a_letter_that_only_the_output_has():
    a, b = randn(4, 3, 4, grad=True), randn(3, 5)
    einsum("iji,jk->kzi", a, b, (5, 2, 4)).sum().backward()
    truth = 2 * torch.eye(4, device=DEVICE)[:, None, :] * b.double().sum(1)[None, :, None]
    assert error(a.grad, truth) < ALLOWED[torch.float32]


def test_a_spec_with_sums_says_that_it_has_no_gradient():
    y = einsum("(h+r),r->h", randn(5), randn(2, grad=True), (4,))
    with pytest.raises(NotImplementedError, match="no gradient"):
        y.sum().backward()


def test_autocast_multiplies_in_its_dtype():
    a, b = randn(5, 20, grad=True), randn(20, 3, dtype=torch.half)
    with torch.autocast(DEVICE, torch.half):
        y = einsum("mk,kn->mn", a, b)
    y.sum().backward()
    assert torch.equal(y, einsum("mk,kn->mn", a.half(), b))
    assert a.grad.dtype == torch.float32
    assert error(a.grad, b.double().sum(1).expand(5, 20)) < ALLOWED[torch.half]


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_as_one_graph(dynamic):
    def both(a, b, x, shifts):
        shifted = einsum("c(w + s[c]),ck->kw", x, b.detach(), (b.shape[1], x.shape[1]), {"s": shifts})
        return einsum("mk,kn->mn", a, b), shifted

    backend = "inductor" if DEVICE == "cuda" else "aot_eager"
    inputs = randn(5, 4, grad=True), randn(4, 3, grad=True), randn(4, 6), table([0, 1, -1, 2])
    results = []
    for function in (both, torch.compile(both, fullgraph=True, dynamic=dynamic, backend=backend)):
        y, shifted = function(*inputs)
        results.append([y, shifted, *torch.autograd.grad(y, inputs[:2], y.detach())])
    assert all(map(torch.equal, *results))


def marked_place(raised):
    """The spec of a message, with a bar where its caret points."""
    _, spec, caret = (line[4:] for line in str(raised.value).split("\n"))
    return f"{spec[: caret.index('^')]}|{spec[caret.index('^') :]}"


@pytest.mark.parametrize(
    "marked",
    [
        "|",
        "mk|->m",
        "mk,kn|",
        "mk,kn|-mn",
        "mk,kn|,n->m",
        "m|1,kn->mn",
        "m|é,kn->mn",
        "|...k,kn->n",
        "m(k+r|,kn->mn",
        "m(k+|),kn->mn",
        "m(|),kn->mn",
        "m(k|-r),kn->mn",
        "m(k|r),kn->mn",
        "m(|(k)),kn->mn",
        "m(k + |2),kn->mn",
        "mt|[k],kn->mn",
        "m(t[k|+r]),kn->mn",
        "m(t[|]),kn->mn",
        "m(_t[k]|.x),kn->mn",
        "m(|__import__('os')),kn->mn",
        "mk,kn->|(m+n)",
        "mk,kn->mn|m",
        "mk,kn->mn|->m",
    ],
)
def test_a_malformed_spec_is_refused_at_its_place(marked):
    with pytest.raises(ValueError, match=r"^spec ") as raised:
        einsum(marked.replace("|", ""), randn(2, 3), randn(3, 4))
    assert marked_place(raised) == marked


@pytest.mark.parametrize(
    ("marked", "options", "complaint"),
    [
        ("mk,n|k->mn", {}, "b has 4 for 'k', but axis 1 of a has 3"),
        ("m|m,kn->mn", {}, "a has 3 for 'm', but axis 0 of a has 2"),
        ("mk,kn->m|n", {"out_shape": (2, 5)}, "out_shape has 5 for 'n', but axis 1 of b has 4"),
        ("m(h+k),kn->m|h", {}, "out_shape is needed"),
        ("m(k+|r),kn->mn", {}, "spec gives 'r' no extent"),
        ("m(t[|k]),kn->mn", {}, "tables has no 't'"),
        ("m(t[|k]),kn->mn", {"tables": {"t": table([0, 1])}}, "tables['t'] has length 2, but 'k' has extent 3"),
    ],
)
def test_extents_that_disagree_are_refused_at_their_place(marked, options, complaint):
    with pytest.raises(ValueError, match=f"^{re.escape(complaint)}") as raised:
        einsum(marked.replace("|", ""), randn(2, 3), randn(3, 4), **options)
    assert marked_place(raised) == marked


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("spec", None),
        ("a", [1.0]),
        ("a", randn(2, 3).double()),
        ("a", randn(2, 3, 1)),
        ("b", randn(3, 4).half()),
        ("b", randn(3, 4).to("meta")),
        ("out_shape", (2,)),
        ("out_shape", (2, -4)),
        ("out_shape", (2, 4.0)),
        ("out_shape", 8),
        ("out_shape", torch.ones(2, 4)),
        ("tables", [table([0])]),
        ("tables", {"a b": table([0])}),
        ("tables", {"t": randn(3)}),
        ("tables", {"t": table([[0]])}),
        ("tables", {"t": table([0]).to("meta")}),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=rf"^{name}\b"):
        einsum(**{"spec": "mk,kn->mn", "a": randn(2, 3), "b": randn(3, 4), name: value})


def test_every_letter_can_be_used_at_once():
    left, right = string.ascii_lowercase, string.ascii_uppercase
    a, b = randn(2, *[1] * 24, 3), randn(4, *[1] * 25)
    y = einsum(f"{left},{right}->zA", a, b)
    assert error(y, torch.outer(a.double().sum(0).flatten(), b.double().flatten())) < ALLOWED[torch.float32]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *(("einsum_product", (5, 6, 7, spec)) for spec in benchmark.PRODUCTS),
        ("einsum_attention", (2, 3, 2, 5, 6, "nhte,nths->hes")),
        *(("einsum_convolution", (2, 2, image, 3)) for image in ([7], [4, 5], [3, 4, 5])),
        ("einsum_shift_convolution", (2, 9, 4, 8, 3)),
    ],
)
def test_the_benchmarks_providers_do_the_same_work(name, parameters):
    chosen = getattr(benchmark, name)
    with torch.device(DEVICE):
        made = chosen(*parameters, dtype=torch.float16)
    ours = assert_right(*made.args)
    for provider in chosen.providers.values():
        if provider.function is benchmark.cuda_shift_then_cudnn and DEVICE == "cpu":
            continue
        arguments = provider.prepare(*made.args) if provider.prepare else made.args
        y = provider.function(*arguments)
        if provider.name == "matmul":
            assert 2 * y.numel() * arguments[0].shape[-1] == made.flops["fwd"]
        else:
            assert error(y.reshape(ours.shape), ours.double()) < 2 * ALLOWED[torch.float16]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_long_sum_keeps_its_accuracy(dtype):
    a, b = randn(64, 128_000, dtype=dtype), randn(128_000, 64, dtype=dtype)
    assert error(einsum("mk,kn->mn", a, b), a.double() @ b.double()) < ALLOWED[dtype]


@pytest.mark.gpu
def test_more_than_65535_batches():
    a, b = randn(70_000, 3, 8), randn(70_000, 8, 2)
    assert error(einsum("bmk,bkn->bmn", a, b), a.double() @ b.double()) < ALLOWED[torch.float32]


@pytest.mark.gpu
@pytest.mark.parametrize("n", [4096, 4099])
def test_an_output_past_two_to_the_31(n):
    a, b = randn(2**19 + 70, 128, dtype=torch.half), randn(128, n, dtype=torch.half)
    assert error(einsum("mk,kn->mn", a, b)[-200:], a[-200:].double() @ b.double()) < ALLOWED[torch.half]


@pytest.mark.gpu
def test_a_cuda_graph_replays_the_same_bits_and_sees_new_tables():
    x, filters = randn(8, 512, 32, 32, dtype=torch.half), randn(512, 1024, dtype=torch.half)
    a, b = randn(256, 64_000, dtype=torch.half, grad=True), randn(64_000, 256, dtype=torch.half)
    shifts = table([[0, 0]] * 512)

    def results():
        shifted = einsum(SHIFTED, x, filters, (8, 1024, 32, 32), {"sh": shifts[:, 0], "sw": shifts[:, 1]})
        y = einsum("mk,kn->mn", leaf := a.detach().requires_grad_(), b)
        return shifted, y.detach(), *torch.autograd.grad(y, leaf, y.detach())

    results()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = results()
    for _ in range(10):
        shifts.random_(-2, 3)
        graph.replay()
        assert all(map(torch.equal, captured, results()))


def test_the_benchmarks_declare_the_bytes_of_a_spec_with_spaces():
    assert benchmark.einsum_attention(1, 2, 3, 4, 5, "nths, hes -> nhte").bytes["fwd"] == 2 * (24 + 60 + 30)
