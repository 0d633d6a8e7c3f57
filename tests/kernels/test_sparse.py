import functools

import pytest
import torch

from farm_kernels.sparse import Pattern, benchmark, masked_matmul, sddmm, softmax, spmm
from kernel_checks import DEVICE, DTYPES, assert_replays_the_same_bits, error, precise, randn

ALLOWED = {torch.float32: 1e-6, torch.float16: 6e-4, torch.bfloat16: 5e-3}
SDDMM_SCHEDULES = ["rows", "entries", "tiles"]
SPMM_SCHEDULES = ["rows", "tiles"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def uniform(m, n, density):
    return torch.rand(m, n, device=DEVICE) < density


def with_full_rows(mask, *rows):
    return mask.index_fill(0, torch.tensor(rows, device=DEVICE), True)


def banded(size, reach):
    return torch.ones(size, size, dtype=torch.bool, device=DEVICE).triu(-reach).tril(reach)


MASKS = {
    "no entries": lambda: uniform(6, 9, 0),
    "all entries": lambda: uniform(5, 35, 1),
    "identity": lambda: torch.eye(5, dtype=torch.bool, device=DEVICE),
    "empty rows beside a full one": lambda: with_full_rows(uniform(7, 70, 0), 3),
    "17 by 30": lambda: uniform(17, 30, 0.3),
    "banded": lambda: banded(67, 1),
}


def spread(values, mask, fill=0.0):
    return values.new_full((len(values), *mask.shape), fill).masked_scatter(mask, values)


def dense_softmax(values, mask):
    return spread(values, mask, -torch.inf).softmax(-1)[:, mask]


def results(function, arguments, upstream):
    output = function(*arguments)
    wanted = [one for one in arguments if one.requires_grad]
    return output, *(torch.autograd.grad(output, wanted, upstream(output)) if wanted else ())


def random_like(output, dtype):
    generator = torch.Generator(DEVICE).manual_seed(1)
    return torch.randn(output.shape, generator=generator, device=DEVICE).to(dtype).to(output.dtype)


def assert_matches(function, definition, *arguments, upstream=random_like, steps=1, least_size=1e-30):
    """`steps` counts the operations whose errors add up."""
    dtype = arguments[0].dtype
    upstream = functools.partial(upstream, dtype=dtype)
    before = [one.clone() for one in arguments]
    truths = results(definition, [precise(one) for one in arguments], upstream)
    for actual, truth in zip(results(function, arguments, upstream), truths, strict=True):
        assert actual.dtype == dtype
        is_finite = truth.isfinite()
        torch.testing.assert_close(actual[~is_finite].double(), truth[~is_finite], equal_nan=True)
        assert error(actual[is_finite], truth[is_finite], least_size) <= steps * ALLOWED[dtype]
    torch.testing.assert_close(arguments, before, rtol=0, atol=0, equal_nan=True)


def check_sddmm(mask, a, b, schedule=None, **options):
    pattern = Pattern.from_mask(mask)
    assert_matches(
        lambda a, b: sddmm(a, b, pattern, schedule=schedule), lambda a, b: (a @ b.mT)[:, mask], a, b, **options
    )


def check_spmm(mask, values, dense, schedule=None, **options):
    pattern = Pattern.from_mask(mask)
    ours = lambda values, dense: spmm(values, pattern, dense, schedule=schedule)  # noqa: E731
    assert_matches(ours, lambda values, dense: spread(values, mask) @ dense, values, dense, **options)


def check_softmax(mask, values, **options):
    pattern = Pattern.from_mask(mask)
    # Its gradient is taken from its rounded output.
    assert_matches(lambda x: softmax(x, pattern), lambda x: dense_softmax(x, mask), values, steps=2, **options)


def check_everything(mask, batches, width, dtype=torch.float32):
    """Each schedule forward, and the default with its gradients."""
    (m, n), entries = mask.shape, int(mask.sum())
    a, b, values = (randn(batches, *shape, dtype=dtype, grad=True) for shape in [(m, width), (n, width), (entries,)])
    check_sddmm(mask, a, b)
    check_spmm(mask, values, b)
    check_softmax(mask, values)
    check_schedules(mask, a.detach(), b.detach(), values.detach())


def check_schedules(mask, a, b, values):
    for schedule in SDDMM_SCHEDULES:
        check_sddmm(mask, a, b, schedule)
    for schedule in SPMM_SCHEDULES:
        check_spmm(mask, values, b, schedule)


def attention(q, k, v, pattern):
    return spmm(softmax(sddmm(q * q.shape[-1] ** -0.5, k, pattern), pattern), pattern, v)


def torchs_attention(q, k, v, mask):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)


@pytest.mark.parametrize("name", MASKS)
def test_outputs_and_gradients_match_the_definition(name):
    check_everything(MASKS[name](), 1, 5 if name == "17 by 30" else 16)


def test_every_size_may_be_one():
    check_everything(uniform(1, 1, 1), 1, 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_over_a_batch_and_several_slices(dtype):
    check_everything(uniform(7, 9, 0.25), 2, 80, dtype)


def test_rows_too_wide_for_registers():
    mask = uniform(5, 7, 0.4)
    check_schedules(mask, randn(1, 5, 300), randn(1, 7, 300), randn(1, int(mask.sum())))


@pytest.mark.parametrize(("batches", "m", "n", "width"), [(0, 3, 4, 2), (2, 0, 4, 2), (2, 3, 0, 2), (1, 3, 4, 0)])
def test_empty_axes(batches, m, n, width):
    check_everything(uniform(m, n, 1), batches, width)
    assert_matches(masked_matmul, torch.bmm, randn(batches, m, width, grad=True), randn(batches, width, n, grad=True))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_chain_is_torchs_masked_attention(dtype):
    mask = with_full_rows(uniform(17, 30, 0.2), 4)
    mask[9] = False
    pattern = Pattern.from_mask(mask)
    q, k, v = (randn(2, size, 16, dtype=dtype, grad=True) for size in (17, 30, 30))
    assert_matches(lambda *x: attention(*x, pattern), lambda *x: torchs_attention(*x, mask), q, k, v, steps=3)


def test_strips_with_full_rows_are_cut_into_pieces():
    mask = uniform(449, 330, 0)
    mask[70], mask[448, ::3], mask[200, 5] = True, True, True
    assert len(Pattern.from_mask(mask).layout.cuts) == 2
    check_spmm(mask, randn(2, int(mask.sum())), randn(2, 330, 3), "tiles")


def test_long_rows_have_a_program_each():
    mask = with_full_rows(uniform(12, 290, 0.01), 2, 11)
    assert Pattern.from_mask(mask).layout.long_rows == 2
    check_sddmm(mask, randn(1, 12, 16), randn(1, 290, 16), "rows")
    check_spmm(mask, randn(2, int(mask.sum())), randn(2, 290, 16), "rows")


def test_a_softmax_streams_a_row_that_begins_with_many_minus_infinities():
    mask = with_full_rows(uniform(3, 4500, 0.001), 0)
    values = randn(2, int(mask.sum()))
    values[1, :2100] = -torch.inf
    check_softmax(mask, values.requires_grad_())


@pytest.mark.parametrize("dtype", DTYPES)
def test_logits_of_ten_thousand(dtype):
    mask = with_full_rows(uniform(9, 100, 0.05), 1)
    values = 1e4 * randn(2, int(mask.sum())).sign()
    values[1] = -1e4
    check_softmax(mask, values.to(dtype).requires_grad_())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("schedule", SPMM_SCHEDULES)
def test_spmm_reads_nothing_into_a_row_that_the_pattern_leaves_out(schedule, dtype):
    mask = uniform(6, 9, 0.5)
    mask[:, 0], mask[:, 4] = False, torch.arange(6) == 2
    pattern = Pattern.from_mask(mask)
    values, dense = randn(1, pattern.nnz, dtype=dtype), randn(1, 9, 4, dtype=dtype)
    dense[:, 0], dense[:, 4, 1] = torch.nan, torch.inf

    def definition(values, dense):
        return torch.where(mask[:, :, None], spread(values, mask)[..., None] * dense[:, None], 0).sum(2)

    assert definition(values, dense).isinf().sum() == 1
    assert_matches(lambda values, dense: spmm(values, pattern, dense, schedule=schedule), definition, values, dense)


@pytest.mark.parametrize("schedule", SDDMM_SCHEDULES)
def test_sddmm_keeps_infinities_and_nan_to_their_own_entries(schedule):
    a, b = randn(1, 6, 5), randn(1, 9, 5)
    a[0, 1, 2], b[0, 3], b[0, 7, 0] = -torch.inf, torch.nan, torch.inf
    check_sddmm(uniform(6, 9, 0.7), a, b, schedule)


def test_tensor_cores_keep_the_range_of_fp32():
    mask, scale = uniform(6, 9, 0.7), torch.logspace(-25, 25, 9, device=DEVICE)
    check_sddmm(mask, randn(1, 6, 9) * scale, randn(1, 9, 9) / scale, "tiles")
    check_spmm(mask, randn(1, int(mask.sum())) / scale.expand(6, 9)[mask], randn(1, 9, 4) * scale[:, None], "tiles")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mask_shape", [None, (17, 70), (2, 17, 70)])
def test_masked_matmul_is_dense_without_a_pattern(mask_shape, dtype):
    mask = mask_shape and torch.rand(mask_shape[::-1], device=DEVICE).permute(*range(len(mask_shape))[::-1]) < 0.5
    a, b = randn(2, 17, 30, dtype=dtype, grad=True), randn(2, 30, 70, dtype=dtype, grad=True)
    hide = (lambda x: x) if mask is None else (lambda x: x.masked_fill(~mask, -torch.inf))
    assert_matches(lambda a, b: masked_matmul(a, b, mask), lambda a, b: hide(a @ b), a, b)


@pytest.mark.parametrize("schedule", [None, *SDDMM_SCHEDULES])
def test_masked_matmul_gives_values_on_a_pattern(schedule):
    mask = uniform(7, 70, 0.05)
    pattern = Pattern.from_mask(mask)
    a, b = randn(2, 7, 5, grad=schedule is None), randn(2, 5, 70, grad=schedule is None)
    assert_matches(lambda a, b: masked_matmul(a, b, pattern, schedule=schedule), lambda a, b: (a @ b)[:, mask], a, b)


@pytest.mark.parametrize(
    "view", [lambda x: x[:2, 1:8, 3:10], lambda x: x[::2, ::2, ::2], lambda x: x[:1, :7, :7].mT.expand(2, -1, -1)]
)
def test_strided_inputs(view):
    mask = torch.eye(7, dtype=torch.bool, device=DEVICE).roll(2, 1)
    a, b, values = view(randn(4, 14, 14)), view(randn(4, 14, 14)), view(randn(4, 14, 14))[:, 0]
    check_schedules(mask.T, a, b, values)
    check_softmax(uniform(1, 7, 1), values)
    assert_matches(masked_matmul, torch.bmm, a, b)


def test_expanded_gradients():
    def ones(output, dtype):
        return output.new_ones(()).expand_as(output)

    mask = uniform(5, 7, 0.5)
    a, b, values = randn(2, 5, 4, grad=True), randn(2, 7, 4, grad=True), randn(2, int(mask.sum()), grad=True)
    check_sddmm(mask, a, b, upstream=ones)
    check_spmm(mask, values, b, upstream=ones)
    check_softmax(mask, values, upstream=ones, least_size=1)  # this gradient is zero
    assert_matches(masked_matmul, torch.bmm, a, b.mT, upstream=ones)


@pytest.mark.parametrize("trained", [0, 1])
def test_one_operand_may_be_frozen(trained):
    mask = uniform(5, 7, 0.5)
    b = randn(1, 7, 4, grad=trained == 1)
    check_sddmm(mask, randn(1, 5, 4, grad=trained == 0), b)
    check_spmm(mask, randn(1, int(mask.sum()), grad=trained == 0), b)


def test_a_pattern_lists_its_entries_by_rows():
    pattern = Pattern.from_mask(torch.tensor([[0, 1, 1], [0, 0, 0], [1, 0, 1], [0, 1, 0]], device=DEVICE).bool())
    assert (pattern.shape, pattern.nnz) == ((4, 3), 5)
    assert (pattern.rows.tolist(), pattern.columns.tolist()) == ([0, 0, 2, 2, 3], [1, 2, 0, 2, 1])


def test_a_patterns_memory_follows_its_entries():
    mask = torch.zeros(4096, 4096, dtype=torch.bool, device=DEVICE)
    mask.view(-1)[torch.randint(mask.numel(), (10_000,))] = True
    for pattern in (Pattern.from_mask(mask), Pattern.from_mask(banded(1024, 8))):
        assert pattern.nbytes < 64 * pattern.nnz
    assert pattern.layout.tiles == 3 * 16 - 2


def test_autocast_multiplies_in_its_dtype_and_normalises_in_fp32():
    mask = with_full_rows(uniform(5, 7, 0.5), 0)
    pattern = Pattern.from_mask(mask)
    inputs = randn(1, 5, 16, grad=True), randn(1, 7, 16, dtype=torch.float16, grad=True), randn(1, 7, 16, grad=True)
    upstream = functools.partial(random_like, dtype=torch.float16)
    with torch.autocast(DEVICE, torch.float16):
        assert softmax(sddmm(*inputs[:2], pattern), pattern).dtype == torch.float32
        assert masked_matmul(inputs[0], inputs[1].mT).dtype == torch.float16
        ours = results(lambda *x: attention(*x, pattern), inputs, upstream)
    assert [one.dtype for one in ours] == [torch.float16, *(one.dtype for one in inputs)]
    truths = results(lambda *x: torchs_attention(*x, mask), [precise(one) for one in inputs], upstream)
    assert max(map(error, ours, truths)) < 3 * ALLOWED[torch.float16]


def test_it_compiles_as_one_graph():
    def both(q, k, v, pattern):
        return masked_matmul(attention(q, k, v, pattern), v.mT)

    compiled = torch.compile(both, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager")
    for m, n in [(5, 7), (6, 9)]:  # the second makes the sizes symbolic
        mask = uniform(m, n, 0.5)
        ours = functools.partial(compiled, pattern=Pattern.from_mask(mask))
        inputs = [randn(1, size, 4, grad=True) for size in (m, n, n)]
        assert_matches(ours, lambda q, k, v, mask=mask: torchs_attention(q, k, v, mask) @ v.mT, *inputs, steps=4)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda p: Pattern.from_mask(randn(3, 4)), "mask"),
        (lambda p: Pattern.from_mask(randn(2, 3, 4) > 0), "mask"),
        (lambda p: sddmm(randn(2, 4, 5), randn(2, 4, 5), p), "a"),
        (lambda p: sddmm(randn(3, 5), randn(4, 5), p), "a"),
        (lambda p: sddmm(randn(2, 3, 5).double(), randn(2, 4, 5), p), "a"),
        (lambda p: sddmm(randn(2, 3, 5), randn(2, 4, 6), p), "b"),
        (lambda p: sddmm(randn(2, 3, 5), randn(2, 4, 5).half(), p), "b"),
        (lambda p: sddmm(randn(2, 3, 5), randn(2, 4, 5).to("meta"), p), "b"),
        (lambda p: sddmm(randn(2, 3, 5), randn(2, 4, 5), uniform(3, 4, 1)), "pattern"),
        (lambda p: sddmm(randn(2, 3, 5), randn(2, 4, 5), p, schedule="fast"), "schedule"),
        (lambda p: masked_matmul(randn(2, 3, 5), randn(2, 4, 5), p), "b"),
        (lambda p: masked_matmul(randn(2, 3, 5), randn(1, 5, 4)), "b"),
        (lambda p: masked_matmul(randn(2, 3, 5), randn(2, 5, 4), uniform(4, 3, 1)), "mask"),
        (lambda p: masked_matmul(randn(2, 3, 5), randn(2, 5, 4), randn(3, 4)), "mask"),
        (lambda p: masked_matmul(randn(2, 3, 5), randn(2, 5, 4), schedule="rows"), "schedule"),
        (lambda p: softmax(randn(2, 11), p), "values"),
        (lambda p: softmax([1.0], p), "values"),
        (lambda p: spmm(randn(2, 12).to("meta"), p, randn(2, 4, 5)), "values"),
        (lambda p: spmm(randn(2, 12), p, randn(2, 3, 5)), "dense"),
        (lambda p: spmm(randn(2, 12), p, randn(2, 4, 5), schedule="entries"), "schedule"),
    ],
)
def test_a_bad_argument_is_named(call, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        call(Pattern.from_mask(uniform(3, 4, 1)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("size", "width"), [(256, 128), (1024, 256)])
def test_sizes_that_fill_the_card(size, width, dtype):
    for mask in (uniform(size, size, 0.2), with_full_rows(banded(size, 20), 0, 100)):
        check_everything(mask, 8, width, dtype)
    a, b = randn(8, size, width, dtype=dtype, grad=True), randn(8, width, size, dtype=dtype, grad=True)
    assert_matches(lambda a, b: masked_matmul(a, b, mask), lambda a, b: (a @ b).masked_fill(~mask, -torch.inf), a, b)


@pytest.mark.gpu
@pytest.mark.parametrize(("batches", "m", "n"), [(70_000, 3, 4), (1, 70_000, 4), (1, 4, 70_000)])
def test_more_than_65535_batches_rows_or_columns(batches, m, n):
    check_everything(uniform(m, n, 0.02 if batches == 1 else 1), batches, 5)


@pytest.mark.gpu
@pytest.mark.parametrize("density", [0.002, 0.2])
def test_a_cuda_graph_replays_the_same_bits(density):
    pattern = Pattern.from_mask(with_full_rows(uniform(1024, 1024, density), 7))
    inputs, upstream = [randn(8, 1024, 256) for _ in range(3)], randn(8, 1024, 256)

    def everything():
        q, k, v = (one.detach().requires_grad_() for one in inputs)
        scores = [sddmm(*inputs[:2], pattern, schedule=one) for one in SDDMM_SCHEDULES]
        sums = [spmm(scores[0], pattern, inputs[2], schedule=one) for one in SPMM_SCHEDULES]
        return *scores, *sums, *results(lambda *x: attention(*x, pattern), (q, k, v), lambda _: upstream)

    assert_replays_the_same_bits(everything)


@pytest.mark.gpu
def test_a_calls_memory_follows_the_entries():
    pattern = Pattern.from_mask(with_full_rows(banded(8192, 4), 0))
    inputs = [randn(8, 8192, 16, grad=True) for _ in range(3)]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    attention(*inputs, pattern).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 8 * (8 * 4 * pattern.nnz + inputs[0].nbytes)


@pytest.mark.gpu
def test_offsets_past_two_to_the_31():
    mask, batches = uniform(64, 64, 0.6), 2**20 + 3
    pattern = Pattern.from_mask(mask)
    a = torch.randn(batches, 64, 32, dtype=torch.float16, device="cuda")
    values = torch.randn(batches, pattern.nnz, dtype=torch.float16, device="cuda")
    assert min(a.numel(), values.numel()) > 2**31
    last_a, last_values = a[-2:].double(), values[-2:].double()
    product = last_a @ last_a.mT
    for call, truth in [
        *[(functools.partial(sddmm, a, a, pattern, schedule=one), product[:, mask]) for one in SDDMM_SCHEDULES],
        *[
            (functools.partial(spmm, values, pattern, a, schedule=one), spread(last_values, mask) @ last_a)
            for one in SPMM_SCHEDULES
        ],
        (lambda: softmax(values, pattern), dense_softmax(last_values, mask)),
        (lambda: masked_matmul(a, a.mT), product),
        (lambda: masked_matmul(a, a.mT.contiguous(), pattern, schedule="entries"), product[:, mask]),
    ]:
        assert error(call()[-2:], truth) < ALLOWED[torch.float16]


def test_the_benchmarks_declare_a_dense_result_and_its_mask():
    made = benchmark.masked_matmul(2, 8, 4, 0.9, "boolean")
    assert made.bytes["fwd"] == sum(one.nbytes for one in made.args) + 2 * 8 * 8 * 4
