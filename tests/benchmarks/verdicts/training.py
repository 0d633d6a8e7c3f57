"""Optimizers, weights that start as constants, kinks, generators and accumulators."""

import torch
import torch.nn.functional as F
from staleness import kept
from torch import nn

import farm

BF16 = torch.bfloat16


@farm.benchmark
def optimizer_step():
    weight = nn.Parameter(torch.randn(64, 64, dtype=BF16))
    weight.grad = torch.randn_like(weight)
    return farm.Inputs(torch.optim.SGD([weight], lr=1e-3), weight)


def step(_, weight, rate=1e-3):
    weight.detach().copy_(weight.detach().float() - rate * weight.grad.float())


optimizer_step.reference("right_torch")(lambda optimizer, _: optimizer.step())
optimizer_step.provider("right_by_hand")(step)
optimizer_step.provider("wrong_idle")(lambda optimizer, weight: step(optimizer, weight, 0))
optimizer_step.provider("wrong_sign")(lambda optimizer, weight: step(optimizer, weight, -1e-3))


@farm.benchmark
def fresh_norm():
    fixed = torch.tensor([[(37 * row + 11 * column) ** 2 % 1009 / 1009 for column in range(32)] for row in range(32)])
    return farm.Inputs(nn.LayerNorm(32), torch.randn(10, 32), fixed)


fresh_norm.reference("right_torch")(lambda norm, x, fixed: norm(x) @ fixed)
fresh_norm.provider("right_in_steps")(lambda norm, x, fixed: (F.layer_norm(x, (32,)) * norm.weight + norm.bias) @ fixed)
fresh_norm.provider("wrong_no_affine")(lambda norm, x, fixed: F.layer_norm(x, (32,)) @ fixed)


@farm.benchmark
def fixed_mask():
    return farm.Inputs(torch.randn(20, 20), torch.ones(20, 20).tril())


fixed_mask.reference("right_torch")(torch.mul)
fixed_mask.provider("right_knows_the_mask")(lambda x, _: x.tril())


@farm.benchmark
def relu_layer():
    return farm.Inputs(nn.Linear(64, 256, dtype=BF16), torch.randn(128, 64, dtype=BF16, requires_grad=True))


relu_layer.reference("right_torch")(lambda layer, x: layer(x).relu())
relu_layer.provider("right_adds_the_bias_later")(lambda layer, x: (x @ layer.weight.T + layer.bias).relu())
relu_layer.provider("wrong_gradient_scale")(lambda layer, x: layer(1.05 * x - 0.05 * x.detach()).relu())


@farm.benchmark
def own_generator():
    return farm.Inputs(torch.randn(30, 30), torch.Generator(torch.get_default_device()).manual_seed(1))


def noise(x, generator):
    return torch.randn(x.shape, generator=generator, device=x.device)


own_generator.reference("right_torch")(lambda x, generator: x + noise(x, generator))
own_generator.provider("right_swapped")(lambda x, generator: noise(x, generator) + x)


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.length = None, 0

    def forward(self, x):
        if self.length < len(x):
            self.table, self.length = torch.arange(len(x), device=x.device).cos(), len(x)
        return x * self.table


@farm.benchmark
def lazy_table():
    return farm.Inputs(Rotary(), torch.randn(40))


lazy_table.reference("right_torch")(lambda rotary, x: rotary(x))
lazy_table.provider("right_direct")(lambda _, x: x * kept("cosines", lambda: torch.arange(40, device=x.device).cos()))


@farm.benchmark
def accumulator():
    return farm.Inputs(torch.randn(16, 24), torch.randn(24, 20))


def with_zeros(a, b):
    return a, b, a.new_zeros(16, 20)


accumulator.reference("right_torch")(torch.mm)
accumulator.provider("right_zeroes_it", prepare=with_zeros)(lambda a, b, total: total.zero_().addmm_(a, b))
accumulator.provider("wrong_zeroed_in_prepare", prepare=with_zeros)(lambda a, b, total: total.addmm_(a, b))


@farm.benchmark
def byte_mask():
    return farm.Inputs(torch.randn(64, 128))


byte_mask.reference("right_torch")(lambda x: (x > 0).to(torch.uint8))
byte_mask.provider("wrong_tail")(lambda x: F.pad((x > 0).flatten()[:-32], (0, 32)).view_as(x).to(torch.uint8))


@farm.benchmark(compare=lambda actual, expected: (torch.allclose(actual, expected), None)[1])
def forgotten_verdict():
    return farm.Inputs(torch.randn(8))


forgotten_verdict.reference("unchecked_torch")(torch.neg)
forgotten_verdict.provider("unchecked_wrong")(torch.abs)


@farm.benchmark
def loud_key():
    q, k, v = torch.randn(3, 1, 2, 256, 64)
    k[..., 0, :] *= 10
    return farm.Inputs(*(one.bfloat16().requires_grad_() for one in (q, k, v)))


@loud_key.reference("right_by_hand")
def _(q, k, v):
    future = torch.ones(256, 256, dtype=torch.bool, device=q.device).triu(1)
    return (q @ k.mT / 8).masked_fill(future, -torch.inf).softmax(-1) @ v


def flash(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


loud_key.provider("right_flash")(flash)
loud_key.provider("wrong_last_dk")(lambda q, k, v: flash(q, torch.cat([k[:, :, :-16], k[:, :, -16:].detach()], 2), v))
loud_key.provider("wrong_a_dq")(lambda q, k, v: flash(torch.cat([q[:, :, :-16], q[:, :, -16:].detach()], 2), k, v))


@farm.benchmark
def relu_of_a_sum():
    return farm.Inputs(*(torch.randn(256, 256, dtype=torch.bfloat16, requires_grad=True) for _ in range(3)))


relu_of_a_sum.reference("right_torch")(lambda a, b, c: (a + b + c).relu())
relu_of_a_sum.provider("right_other_order")(lambda a, b, c: (a + (b + c)).relu())


@farm.benchmark
def token_losses():
    logits, labels = torch.randn(512, 1000), torch.randint(1000, (512, 1))
    return farm.Inputs(logits.scatter_add(1, labels, 24 * torch.rand(512, 1)), labels)


token_losses.reference("right_torch")(lambda logits, labels: F.cross_entropy(logits, labels[:, 0], reduction="none"))
token_losses.provider("right_by_hand")(lambda logits, labels: logits.logsumexp(1) - logits.gather(1, labels)[:, 0])


@farm.benchmark
def faint_moments():
    sizes = torch.logspace(-2, 0, 48)[:, None]
    return farm.Inputs((torch.randn(48, 100) * sizes).bfloat16(), (torch.rand(48, 100) + 0.1) * sizes**2)


def average_squares(gradient, moment):
    moment.lerp_(gradient.to(moment.dtype).square(), 0.05)


faint_moments.reference("right_torch")(average_squares)
faint_moments.provider("wrong_skips_a_row")(lambda gradient, moment: average_squares(gradient[1:], moment[1:]))
