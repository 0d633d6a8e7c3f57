"""Inputs that are modules and objects, and state that a call rebinds."""

import copy
import functools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from staleness import kept
from torch import nn

import farm


@farm.benchmark
def batch_norm():
    return farm.Inputs(nn.Sequential(nn.Linear(24, 40), nn.BatchNorm1d(40)), torch.randn(50, 24))


batch_norm.reference("right_torch")(lambda model, x: model(x))
batch_norm.provider("right_in_steps")(lambda model, x: model[1](x @ model[0].weight.T + model[0].bias))
batch_norm.provider("right_copied", prepare=lambda model, x: (copy.deepcopy(model), x))(lambda model, x: model(x))
batch_norm.provider("wrong_no_statistics")(
    lambda model, x: F.batch_norm(model[0](x), None, None, model[1].weight, model[1].bias, training=True)
)


@farm.benchmark
def recurrent():
    return farm.Inputs(nn.LSTM(6, 10), torch.randn(5, 3, 6))


def with_own_weights(layer, x):
    return kept("lstm", lambda: copy.deepcopy(layer))(x)


recurrent.reference("right_torch")(lambda layer, x: layer(x))
recurrent.provider("right_copied", prepare=lambda layer, x: (copy.deepcopy(layer), x))(lambda layer, x: layer(x))
recurrent.provider("right_flattens")(lambda layer, x: (layer.flatten_parameters(), layer(x))[1])
recurrent.provider("wrong_keeps_weights")(with_own_weights)


@farm.benchmark
def packed_weight():
    return farm.Inputs(nn.Linear(32, 48, bias=False), torch.randn(20, 32, requires_grad=True))


@dataclass(frozen=True, slots=True)
class Packed:
    weight: torch.Tensor


def packs_on_first_use(layer, x):
    if not hasattr(layer, "packed"):
        layer.packed = layer.weight.detach().T.contiguous()
    return x @ layer.packed


packed_weight.reference("right_torch")(lambda layer, x: layer(x))
packed_weight.provider("right_in_double", prepare=lambda layer, x: (layer.double(), x.double()))(
    lambda layer, x: layer(x).float()
)
packed_weight.provider("right_prepared", prepare=lambda layer, x: (Packed(layer.weight.T.contiguous()), x))(
    lambda packed, x: x @ packed.weight
)
packed_weight.provider("wrong_packs_on_first_use")(packs_on_first_use)


class Cache:
    def __init__(self, keys):
        self.keys, self.length, self.steps = keys, len(keys), []


@farm.benchmark
def growing_cache():
    return farm.Inputs(Cache(torch.randn(9, 16)), torch.randn(2, 16))


def append(cache, new, counts=True, notes=True):
    cache.keys = torch.cat((cache.keys, new))
    cache.length += len(new) * counts
    cache.steps += [new.sum(0)] * notes
    return cache.keys.mean(0)


growing_cache.reference("right_torch")(append)
growing_cache.provider("right_again")(lambda cache, new: append(cache, new.clone()))
growing_cache.provider("wrong_does_not_count")(functools.partial(append, counts=False))
growing_cache.provider("wrong_does_not_note")(functools.partial(append, notes=False))
growing_cache.provider("wrong_does_not_store")(lambda cache, new: torch.cat((cache.keys, new)).mean(0))


@dataclass(frozen=True)
class Permutation:
    order: torch.Tensor

    @functools.cached_property
    def inverse(self):
        return self.order.argsort()


@farm.benchmark
def lazy_inverse():
    return farm.Inputs(torch.randn(40, 8), Permutation(torch.randperm(40)), lambda x: 2 * x)


lazy_inverse.reference("right_torch")(lambda x, by, then: then(torch.empty_like(x).index_copy_(0, by.order, x)))
lazy_inverse.provider("right_gathers")(lambda x, by, then: then(x[by.inverse]))


@farm.benchmark
def paged_cache():
    return farm.Inputs({"pages": torch.randn(30, 4, 16), "slots": torch.randperm(29)[:3]}, torch.randn(3, 4, 16))


def store(state, keys, gain=1.0):
    state["pages"][state["slots"]] = keys.tanh() * gain


paged_cache.reference("right_torch")(store)
paged_cache.provider("right_copies")(lambda state, keys: store(state, keys.clone()))
paged_cache.provider("wrong_gain")(functools.partial(store, gain=1.001))
paged_cache.provider("wrong_clears_a_page")(lambda state, keys: (state["pages"][29].zero_(), store(state, keys))[1])


@dataclass
class Statistics:
    mean: torch.Tensor
    positive: int


@farm.benchmark
def returns_an_object():
    return farm.Inputs(torch.randn(30, 20))


returns_an_object.reference("right_torch")(lambda x: Statistics(x.mean(0), int((x > 0).sum())))
returns_an_object.provider("right_sums")(lambda x: Statistics(x.sum(0) / 30, len(x[x > 0])))
returns_an_object.provider("wrong_count")(lambda x: Statistics(x.mean(0), x.numel()))
