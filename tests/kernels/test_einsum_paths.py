"""The paths that only large inputs or a Hopper card take by rule, forced on small inputs."""

import functools
import inspect
import random

import pytest
import torch

from einsum_cases import assert_right, random_case, table
from farm_kernels import launching
from farm_kernels.einsum import running
from farm_kernels.einsum.configs import Overrides
from farm_kernels.einsum.expressions import scalar_digit
from kernel_checks import DEVICE, randn

pytestmark = pytest.mark.usefixtures("direct_launches")

CONVOLUTION = "nc(h+r)(w+s),crsk->nkhw"
SHIFTED = "nc(h + sh[c])(w + sw[c]),ck->nkhw"


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    """With few multiprocessors, so that a program takes several tiles."""
    torch.manual_seed(0)
    if DEVICE == "cuda" and not launching.card_of(torch.device(DEVICE)).is_hopper_or_later:
        pytest.skip("needs a Hopper card")
    monkeypatch.setattr(running, "card_of", lambda _: launching.Card(3, 227 * 1024, True))


def halves(*shapes):
    return [randn(*shape, dtype=torch.half) for shape in shapes]


def checked_plan(spec, a, b, out_shape=None, tables=None, **forced):
    overrides = Overrides(**forced)
    assert_right(spec, a, b, out_shape, tables, functools.partial(running.contract, forced=overrides))
    return running.prepare(spec, a, b, out_shape, tables or {}, overrides)[1].plan


def means(plan):
    """The initials of how the left operand, the right one and the output are moved."""
    return "".join(one.means.name[0] for one in (plan.product.left, plan.product.right, plan.product.output))


@pytest.mark.parametrize("seed", range(40))
def test_random_specs_match_the_definition_on_any_path(seed):
    draw = random.Random(seed)
    case = random_case(draw, torch.half, sizes=(2, 3, 8, 16, 24), most_terms=8000)
    choices = {"repack": [True, None], "boxes": [True, None], "splits": [None, 1, 2], "persistent": [True, None]}
    checked_plan(*case, engine=True, **{name: draw.choice(values) for name, values in choices.items()})


@pytest.mark.parametrize("engine", [False, True])
@pytest.mark.parametrize("spec", ["mk,kn->mn", "km,kn->mn", "mk,nk->mn", "km,nk->nm"])
def test_persistent_programs_cover_ragged_tiles_in_uneven_groups(spec, engine):
    a, b = halves(*([{"m": 136, "n": 136, "k": 24}[one] for one in letters] for letters in (spec[:2], spec[3:5])))
    plan = checked_plan(spec, a, b, engine=engine, persistent=True, rows=64, columns=128, depth=16, group=2, resident=1)
    assert means(plan) == ("EEE" if engine else "VVP")
    assert (plan.product.tiles, plan.product.programs, plan.product.config.chunks) == (6, 3, 2)


@pytest.mark.parametrize("engine", [False, True])
def test_a_split_sum_gives_the_same_bits_twice(engine):
    a, b = halves((3, 2, 40, 8), (3, 40, 2, 24))
    forced = {"engine": engine, "splits": 5, "depth": 16}
    assert checked_plan("nhte,nths->hes", a, b, **forced).product.config.splits == 5
    assert torch.equal(*(running.contract("nhte,nths->hes", a, b, None, {}, Overrides(**forced)) for _ in range(2)))


def test_the_engine_serves_letters_that_do_not_merge():
    assert means(checked_plan("nths,hes->nhte", *halves((3, 10, 2, 24), (2, 16, 24)), engine=True, boxes=True)) == "EEE"


@pytest.mark.parametrize(("boxes", "expected"), [(True, "EEP"), (False, "EVP")])
@pytest.mark.parametrize("size", [(5, 6), (7, 11)])  # the second overhangs the image
def test_a_convolution_is_repacked_with_its_channels_innermost(size, boxes, expected):
    x, filters = halves((2, 20, 6, 10), (20, 2, 5, 8))
    forced = {"boxes": boxes, "columns": 128, "splits": 1, "persistent": boxes}
    plan = checked_plan(CONVOLUTION, x, filters, (2, 8, *size), engine=True, repack=True, **forced)
    assert means(plan) == expected
    assert plan.repacks[0] is None
    assert plan.repacks[1].target.elements == 2 * 24 * 6 * 10  # no larger than x, but for padding


def test_a_long_image_is_repacked_one_batch_at_a_time():
    plan = checked_plan("nc(h+r),crk->nkh", *halves((2, 32, 515), (32, 2, 3)), (2, 3, 514), repack=True)
    assert plan.repacks[1].batch.count == 2


@pytest.mark.parametrize("engine", [False, True])
def test_odd_rows_are_padded_to_whole_vectors(engine):
    plan = checked_plan("mk,kn->mn", *halves((9, 129), (129, 11)), engine=engine, repack=True, depth=64)
    assert [repack.target.elements for repack in plan.repacks] == [9 * 136, 129 * 16]


@pytest.mark.parametrize(
    ("width", "repack", "expected"), [(16, False, "R"), (16, True, "R"), (10, False, "P"), (10, True, "P")]
)
def test_every_shift_within_a_vector_and_past_either_end(width, repack, expected):
    shifts = range(-18, 19)
    tables = {"sh": table([one % 3 - 1 for one in shifts]), "sw": table(list(shifts))}
    plan = checked_plan(SHIFTED, *halves((2, 37, 3, width), (37, 8)), (2, 8, 3, width), tables, repack=repack)
    assert (plan.repacks[1].source if repack else plan.product.right).means.name[0] == expected


@pytest.mark.parametrize("splits", [1, 2])
def test_shifted_tiles_are_fetched_ahead_over_several_steps(splits):
    tables = {"sh": table([one % 3 - 1 for one in range(70)]), "sw": table([one % 23 - 11 for one in range(70)])}
    plan = checked_plan(SHIFTED, *halves((2, 70, 3, 16), (70, 8)), (2, 8, 3, 16), tables, depth=16, splits=splits)
    assert (means(plan)[1], plan.product.depth[1].count, plan.product.config.splits) == ("R", 5, splits)


@pytest.mark.parametrize("engine", [False, True])
@pytest.mark.parametrize(("looked_up", "entries"), [("c", 24), ("n", 5)])
def test_persistent_programs_hold_the_filters(engine, looked_up, entries):
    spec, tables = f"nch(w + sw[{looked_up}]),ck->nkhw", {"sw": table([one % 7 - 3 for one in range(entries)])}
    forced = {"engine": engine, "persistent": True, "resident": 1, "columns": 32, "depth": 32}
    product = checked_plan(spec, *halves((5, 24, 2, 16), (24, 8)), (5, 8, 2, 16), tables, **forced).product
    assert (product.config.holds_left, product.tiles, product.programs) == (True, 5, 3)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(("width", "columns"), [(32, 32), (24, 32), (136, 128)])  # the last two overhang a row
def test_the_engine_stores_the_rows_of_a_shifted_image(persistent, width, columns):
    tables = {"sh": table([one % 3 - 1 for one in range(24)]), "sw": table([one % 19 - 9 for one in range(24)])}
    x, filters = halves((2, 24, 3, width), (24, 72))
    forced = {"engine": True, "boxes": True, "persistent": persistent, "rows": 128, "columns": columns, "depth": 32}
    plan = checked_plan("nc(h + sh[c])(w + sw[c]),ck->nkhw", x, filters, (2, 72, 3, width), tables, **forced)
    assert (means(plan), plan.product.config.holds_left) == ("ERE", persistent)


def test_a_filters_gradient_is_realigned_along_the_sum():
    plan = checked_plan("nc(h+r),nkh->crk", *halves((2, 3, 32), (2, 8, 24)), (3, 11, 8))
    assert means(plan)[0] == "R"


@pytest.mark.parametrize("forced", [{}, {"engine": True}, {"repack": True}, {"engine": True, "repack": True}])
def test_infinities_past_the_end_of_a_sum_are_not_read(forced):
    x, dy = halves((8, 48), (24, 8))
    x[:, 31:] = torch.inf
    y = running.contract("c(h+r),hk->crk", x, dy, (8, 8, 8), {}, Overrides(depth=32, **forced))
    assert y.isfinite().all()
    y = running.contract("(h+r)c,hk->crk", x.T.contiguous(), dy, (8, 8, 8), {}, Overrides(depth=32, **forced))
    assert y.isfinite().all()


@pytest.mark.parametrize("whole", [27, 270, 40_000, 2**30])
@pytest.mark.parametrize(("below", "base"), [(1, 3), (3, 3), (7, 5), (9, 2**30), (16, 4)])
def test_digits_by_multiplication_are_exact_in_32_bits(below, base, whole):
    numbers = torch.arange(max(0, whole - 40_000), whole, dtype=torch.int32)
    assert torch.equal(eval(scalar_digit("n", below, base, whole), {"n": numbers}), numbers // below % base)


def test_generated_source_can_be_inspected_and_holds_nothing_of_the_spec():
    def kernel(spec, name):
        return running.prepare(spec, *halves((4, 8), (4, 3)), (3, 8), {name: table([0] * 4)})[1].kernel

    first = kernel("c(w + os[c]),ck->kw", "os")
    assert "tl.dot(" in inspect.getsource(first.fn)
    assert kernel("X(Y + exec[X]),XZ->ZY", "exec") is first


def test_a_long_sum_is_split_over_several_waves_if_its_tiles_fill_half_of_one(monkeypatch):
    monkeypatch.setattr(running, "card_of", lambda _: launching.Card(132, 227 * 1024, True))
    a, b = (torch.empty(12_000, side, dtype=torch.half, device="meta") for side in (3072, 768))
    product = running.prepare("mk,mn->kn", a, b, None, {})[1].plan.product
    assert product.programs < 132 < product.programs * product.config.splits
