"""Operands for SwiGLU, and the comparison of both passes with its definition."""

import torch

from farm_kernels.swiglu import swiglu
from kernel_checks import DTYPES, error, precise, randn

ALLOWED = {torch.float32: 3e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}
HALVES = DTYPES[1:]


def inputs(rows, i, h, o, dtype=torch.float32, bias=True):
    made = [randn(*(rows if isinstance(rows, tuple) else (rows,)), i)]
    for outputs, width in ((h, i), (h, i), (o, h)):
        made += [randn(outputs, width) / max(width, 1) ** 0.5, randn(outputs) if bias else None]
    return [None if one is None else one.to(dtype).requires_grad_() for one in made]


def upstream(operands, dtype=None):
    return randn(*operands[0].shape[:-1], len(operands[5]), dtype=dtype or operands[0].dtype)


def trained(operands):
    return [one for one in operands if one is not None and one.requires_grad]


def results(function, operands, dy):
    y = function(*operands)
    return y, *torch.autograd.grad(y, trained(operands), dy.to(y))


def definition(x, w1, b1, w2, b2, w3, b3):
    a, b = x @ w1.T + (0 if b1 is None else b1), x @ w2.T + (0 if b2 is None else b2)
    return (a / (1 + torch.exp(-a)) * b) @ w3.T + (0 if b3 is None else b3)


def assert_right(operands, function=swiglu, dy=None):
    dy = upstream(operands) if dy is None else dy
    given = [one for one in (*operands, dy) if one is not None]
    before = [one.clone() for one in given]
    ours, truths = results(function, operands, dy), results(definition, [precise(one) for one in operands], dy)
    assert [one.dtype for one in ours] == [one.dtype for one in (dy, *trained(operands))]
    for actual, truth in zip(ours, truths, strict=True):
        assert error(actual, truth) <= ALLOWED[dy.dtype]
    assert all(map(torch.equal, before, given))
