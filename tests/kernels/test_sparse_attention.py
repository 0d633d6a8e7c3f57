"""Fused attention, and the patterns that are made without a mask."""

import numpy as np
import pytest
import torch

from farm_kernels.sparse import Pattern, attention, sddmm
from kernel_checks import DEVICE, DTYPES, assert_replays_the_same_bits, error, precise, randn

ALLOWED = {torch.float32: 2e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def uniform(m, n, density):
    return torch.rand(m, n, device=DEVICE) < density


def band(m, n, before, after):
    return torch.ones(m, n, dtype=torch.bool, device=DEVICE).triu(-before).tril(after)


def mixed():
    mask = uniform(140, 200, 0.004) | band(140, 200, 3, 3)
    mask[130], mask[7], mask[:, 190] = True, False, True
    return mask


MASKS = {
    "no entries": lambda: uniform(6, 9, 0),
    "no columns": lambda: uniform(6, 0, 0),
    "all entries": lambda: uniform(70, 128, 1),
    "identity": lambda: torch.eye(5, dtype=torch.bool, device=DEVICE),
    "17 by 30": lambda: uniform(17, 30, 0.3),
    "scattered": lambda: uniform(70, 150, 0.012),
    "tall tiles": lambda: band(250, 330, 999, 200),
    "tiles and scattered entries": mixed,
}


def definition(q, k, v, mask, scale=None):
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    has_some = mask.any(1, keepdim=True)
    return (scores.masked_fill(~mask & has_some, -torch.inf).softmax(-1) * has_some) @ v


def assert_matches(inputs, mask, scale=None, pattern=None, leeway=1):
    o = attention(*inputs, pattern or Pattern.from_mask(mask), scale)
    upstream, exact = randn(*o.shape, dtype=o.dtype), [precise(one) for one in inputs]
    truth = definition(*exact, mask, scale)
    truths = truth, *torch.autograd.grad(truth, exact, upstream.double())
    for actual, expected in zip((o, *torch.autograd.grad(o, inputs, upstream)), truths, strict=True):
        assert actual.dtype == inputs[0].dtype
        assert error(actual, expected, least_size=0.1) <= leeway * ALLOWED[o.dtype]


def operands(mask, *leading, sizes=(16, 16), dtype=torch.float16):
    (m, n), (keys, values) = mask.shape, sizes
    return [randn(*leading, *shape, dtype=dtype, grad=True) for shape in ((m, keys), (n, keys), (n, values))]


@pytest.mark.parametrize("name", MASKS)
def test_hard_masks(name):
    mask = MASKS[name]()
    assert_matches(operands(mask, 1), mask)


def test_the_masks_reach_every_kind_of_work():
    def kinds(name):
        tiling = Pattern.from_mask(MASKS[name]()).by_queries
        masked, full = len(tiling.bits), len(tiling.tile_columns) - 1 - len(tiling.bits)
        return masked > 0, full > 0, len(tiling.entry_columns) > 0, tiling.height

    assert kinds("tall tiles") == (True, True, True, 128)
    assert kinds("tiles and scattered entries") == (True, False, True, 64)
    assert kinds("scattered")[:3] == (False, False, True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sizes", [(5, 24), pytest.param((80, 128), marks=pytest.mark.gpu), (256, 130)])
def test_dtypes_and_sizes_of_heads(dtype, sizes):
    mask = uniform(70, 70, 0.01) | band(70, 70, 2, 0)
    assert_matches(operands(mask, 1, sizes=sizes, dtype=dtype), mask)


def test_heads_that_are_strided_or_shared():
    mask = uniform(66, 66, 0.01) | band(66, 66, 2, 0)
    q, k = randn(2, 66, 2, 16, dtype=torch.half).transpose(1, 2), randn(2, 1, 66, 16, dtype=torch.half)
    inputs = q, k.expand(2, 2, 66, 16), randn(2, 2, 16, 66, dtype=torch.half).mT
    assert_matches([one.requires_grad_() for one in inputs], mask)


@pytest.mark.parametrize("scale", [-0.5, 0, 2])
def test_scales(scale):
    mask = uniform(17, 30, 0.3)
    assert_matches(operands(mask, 1, dtype=torch.float32), mask, scale, leeway=2)


@pytest.mark.parametrize("name", ["17 by 30", "scattered"])
def test_huge_scores(name):
    mask = MASKS[name]()
    q, k, v = (one.detach() for one in operands(mask, 1, dtype=torch.float32))
    o = attention(q * 100, k * 100, v, Pattern.from_mask(mask))
    assert error(o, definition(q.double() * 100, k.double() * 100, v.double(), mask)) < 1e-5


def assert_is(pattern, mask):
    assert (pattern.shape, pattern.nnz) == (mask.shape, mask.sum())
    assert torch.equal(torch.stack((pattern.rows, pattern.columns), 1), mask.nonzero())
    flipped = Pattern(pattern.shape[::-1], pattern.by_keys, pattern.by_queries)
    assert torch.equal(torch.stack((flipped.rows, flipped.columns), 1), mask.T.nonzero())


def test_bands_and_blocks_have_their_masks_entries():
    for _ in range(25):
        (m, n), (before, after) = torch.randint(400, (2,)).tolist(), torch.randint(-70, 300, (2,)).tolist()
        assert_is(Pattern.band((m, n), before, after), band(m, n, before, after))
        block, causal = [1, 7, 64, 100, 128][m % 5], bool(n % 2)
        chosen = uniform(-(-m // block), -(-n // block), 0.6)
        mask = chosen.repeat_interleave(block, 0).repeat_interleave(block, 1)[:m, :n]
        assert_is(Pattern.from_blocks(chosen, block, shape=(m, n), causal=causal), mask.tril() if causal else mask)


@pytest.mark.parametrize(("before", "after"), [(70, 0), (-3, 2)])
def test_a_band_serves_attention_and_then_the_other_operations(before, after):
    pattern, mask = Pattern.band(130, before, after), band(130, 130, before, after)
    q, k, _ = inputs = operands(mask, 1)
    assert_matches(inputs, mask, pattern=pattern)
    assert pattern.entries is None
    assert error(sddmm(q, k, pattern), (q.double() @ k.double().mT)[:, mask]) < 1e-3


def test_a_long_band_takes_memory_for_its_tiles_alone():
    pattern = Pattern.band(2**16, 4095, 0)
    assert pattern.nnz == 4096 * 2**16 - 4095 * 2048
    assert pattern.nbytes < pattern.nnz / 50


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x, pattern: attention(x[0], x, x, pattern), "q has shape"),
        (lambda x, pattern: attention(x, x[..., :3], x, pattern), "k has shape"),
        (lambda x, pattern: attention(x, x, x.half(), pattern), "v has dtype"),
        (lambda x, pattern: attention(x, x, x.repeat(1, 1, 99), pattern), "v has heads of size 396"),
        (lambda x, pattern: attention(x, x, x, pattern, float("nan")), "scale is nan"),
        (lambda x, pattern: attention(x, x, x, x > 0), "pattern must be"),
        (lambda *_: Pattern.band(-1, 0, 0), "shape is -1"),
        (lambda *_: Pattern.band(4, 0.5, 0), "before is 0.5"),
        (lambda x, _: Pattern.from_blocks(x[0] > 0, 0), "block is 0"),
        (lambda x, _: Pattern.from_blocks(x[0] > 0, 8, shape=99), r"chosen has shape \[4, 4\]; it must be \[13, 13\]"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ValueError, match=words):
        call(randn(1, 4, 4), Pattern.band(4, 1, 1))


def test_torch_compile_gives_the_same_bits():
    pattern, inputs = Pattern.band(20, 4, 0), operands(band(20, 20, 4, 0), 2)

    def both_passes(function):
        o = function(*inputs, pattern)
        return o, *torch.autograd.grad(o.sum(), inputs)

    compiled = torch.compile(attention, backend="aot_eager", fullgraph=True)
    assert all(map(torch.equal, both_passes(compiled), both_passes(attention)))


@pytest.fixture(params=[32, 64, 128, 256])
def large(request):
    mask = band(2000, 2100, 700, 30) | uniform(2000, 2100, 0.003)
    return operands(mask, 2, 3, sizes=(request.param,) * 2, dtype=torch.bfloat16), mask


@pytest.mark.gpu
def test_large_inputs(large):
    assert_matches(*large)


@pytest.mark.gpu
def test_a_cuda_graph_replays_the_same_bits(large):
    inputs, pattern = large[0], Pattern.from_mask(large[1])

    def both_passes():
        leaves = [one.detach().requires_grad_() for one in inputs]
        o = attention(*leaves, pattern)
        return o, *torch.autograd.grad(o, leaves, inputs[0].detach())

    assert_replays_the_same_bits(both_passes)


def test_a_mask_in_a_sparse_layout_is_refused_by_name():
    with pytest.raises(ValueError, match=r"mask\.to_dense\(\)"):
        Pattern.from_mask(torch.eye(4, dtype=torch.bool, device=DEVICE).to_sparse())


def test_numpys_numbers_count_as_pythons():
    def attended(whole, real):
        x, chosen = torch.linspace(-1, 1, 8 * 16, device=DEVICE).view(1, 8, 16), torch.eye(2, device=DEVICE).bool()
        band = Pattern.band(whole(8), whole(3), whole(0), device=DEVICE)
        blocks = Pattern.from_blocks(chosen, whole(4), shape=(whole(8), whole(8)))
        return torch.cat([attention(x, x, x, pattern, real(0.25)) for pattern in (band, blocks)])

    assert torch.equal(attended(np.int64, np.float32), attended(int, float))
