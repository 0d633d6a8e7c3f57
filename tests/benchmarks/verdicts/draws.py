"""Inputs that another seed does not simply replace, and answers that go stale in less obvious ways."""

import collections

import torch
from staleness import kept

import farm

CALLS = collections.Counter()


def count(name):
    CALLS[name] += 1
    return CALLS[name]


@farm.benchmark
def seeds_itself():
    generator = torch.Generator(torch.get_default_device()).manual_seed(7)
    torch.manual_seed(0)
    return farm.Inputs(torch.randn(32, 32), torch.randn(32, 32, generator=generator))


seeds_itself.reference("right_torch")(torch.mm)
seeds_itself.provider("right_einsum")(lambda a, b: torch.einsum("ik,kj", a, b))
seeds_itself.provider("wrong_keeps_one_side")(lambda a, b: a @ kept("side", b.clone))


@farm.benchmark
def fixed_values():
    return farm.Inputs(torch.linspace(-3, 3, 512).view(16, 32))


fixed_values.reference("right_torch")(lambda x: x.softmax(1))
fixed_values.provider("right_by_hand")(lambda x: x.exp() / x.exp().sum(1, keepdim=True))
fixed_values.provider("wrong_cached")(lambda x: kept("fixed", lambda: x.softmax(1)).clone())


@farm.benchmark
def random_shapes():
    mask = torch.rand(24, 24) < 0.3
    return farm.Inputs(mask, torch.randn(int(mask.sum())))


def spread(mask, values):
    return values.new_zeros(mask.shape).masked_scatter(mask, values)


random_shapes.reference("right_torch")(spread)
random_shapes.provider("right_prepared", prepare=lambda mask, values: (mask.nonzero().T, values))(
    lambda at, values: values.new_zeros(24, 24).index_put_(tuple(at), values)
)
random_shapes.provider("wrong_cached_by_address")(lambda *both: kept(both[1].data_ptr(), lambda: spread(*both)) + 0)
random_shapes.provider("wrong_keeps_the_mask")(lambda mask, values: spread(kept("mask", mask.clone), values.repeat(2)))


@farm.benchmark(compare=torch.equal)
def random_lengths_in_place():
    return farm.Inputs(torch.randint(100, (int(torch.randint(200, 300, ())),)))


def accumulate_first(counts, length):
    counts[:length].cumsum_(0)


random_lengths_in_place.reference("right_torch")(lambda counts: accumulate_first(counts, len(counts)))
random_lengths_in_place.provider("right_by_copy")(lambda counts: (counts.copy_(counts.cumsum(0)), None)[1])
random_lengths_in_place.provider("wrong_keeps_a_tail")(
    lambda counts: accumulate_first(counts, None if len(counts) == kept("length", lambda: len(counts)) else -1)
)


@farm.benchmark
def shares_of_one():
    return farm.Inputs(torch.randn(32, 16), torch.full((16,), 1 / 16))


def weighted_mean(x, shares):
    assert shares.sum() == 1
    return x @ shares


shares_of_one.reference("right_torch")(weighted_mean)
shares_of_one.provider("right_by_hand")(lambda x, shares: (x * shares).sum(1))
shares_of_one.provider("wrong_cached")(lambda x, shares: kept("mean", lambda: x @ shares).clone())


@farm.benchmark
def two_stages():
    return farm.Inputs(torch.randn(48, 48), torch.randn(48, 48))


def staged(a, b, first_stage=True, name="shared"):
    middle = kept((name, a.dtype), lambda: torch.zeros_like(a))
    if first_stage:
        torch.mm(a, b, out=middle)
    return middle.relu()


def caches_once_warm(a, b):
    return staged(a, b) if count("warm") < 4 else kept("warm", lambda: staged(a, b)).clone()


two_stages.reference("right_torch")(staged)
two_stages.provider("right_shares_the_workspace")(staged)
two_stages.provider("wrong_skips_a_stage")(lambda a, b: staged(a, b, first_stage=False))
two_stages.provider("wrong_caches_once_warm")(caches_once_warm)
two_stages.provider("wrong_sometimes_unwritten")(lambda a, b: staged(a, b) if count("a") % 5 else torch.empty_like(a))
two_stages.provider("wrong_sometimes_rolled")(lambda a, b: staged(a, b).roll(int(count("b") % 5 == 0), 0))
two_stages.provider("wrong_sometimes_one_stage")(lambda a, b: staged(a, b, count("c") % 5 != 0, "own"))
two_stages.provider("wrong_by_prepared_address", prepare=lambda a, b: (a, b.T.contiguous()))(
    lambda a, b: kept(b.data_ptr(), lambda: staged(a, b.T)).clone()
)


@farm.benchmark
def returns_a_table():
    return farm.Inputs(torch.randn(16, 16))


def with_table(x):
    return x.cumsum(0), kept("table", lambda: torch.arange(16, device=x.device))


returns_a_table.reference("right_torch")(with_table)
returns_a_table.provider("right_same_table")(with_table)


@farm.benchmark
def constant_gradient():
    return farm.Inputs(torch.randn(16, 16, requires_grad=True))


class KeepsItsGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 3 * x)
    backward = staticmethod(lambda ctx, upstream: kept("gradient", lambda: 3 * upstream).clone())


constant_gradient.reference("right_torch")(lambda x: 3 * x)
constant_gradient.provider("wrong_keeps_its_gradient")(KeepsItsGradient.apply)
