"""Random contractions, and the check that each test of einsum makes."""

import math

import torch

from einsum_definition import evaluate
from farm_kernels.einsum import einsum
from kernel_checks import DEVICE, randn

ALLOWED = {torch.float32: 3e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def table(values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def assert_right(spec, a, b, out_shape=None, tables=None, function=einsum):
    before = a.clone(), b.clone()
    y = function(spec, a, b, out_shape, tables or {})
    truth = evaluate(spec, a, b, out_shape, tables)
    # Against the size of the terms, since a small output may be a sum that happens to cancel.
    size = evaluate(spec, a.double().square(), b.double().square(), out_shape, tables).sum().sqrt()
    assert (y.dtype, y.shape, y.is_contiguous()) == (a.dtype, truth.shape, True)
    assert (y.double() - truth).norm() <= ALLOWED[a.dtype] * max(size, truth.norm()), spec
    assert all(map(torch.equal, (a, b), before))
    return y


def random_case(draw, dtype, plain=False, sizes=(1, 2, 3, 5, 8, 17), most_terms=20_000, most_steps=16):
    """The arguments of einsum. Those of a `plain` one suit torch.einsum too."""
    while True:
        extents = {letter: draw.choice(sizes) for letter in draw.sample("abcxyZ", draw.randint(1, 5))}
        if math.prod(extents.values()) > most_terms:
            continue
        tables = {}
        operands = [[_axis(draw, extents, tables, plain) for _ in range(draw.randint(0, 4))] for _ in "ab"]
        alone = {text for axes in operands for text, _ in axes if len(text) == 1}
        output = [one for one in extents if (draw.random() < 0.6 if one in alone else not plain)]
        draw.shuffle(output)
        shapes = [[size for _, size in axes] for axes in operands]
        a, b = ("".join(text for text, _ in axes) for axes in operands)
        # The interpreter is slow at each program, and at each step of one.
        batch = math.prod(extents[letter] for letter in output if (letter in a) == (letter in b))
        summed = sorted(extents[letter] for letter in alone if letter not in output)
        is_quick = batch * math.prod(summed[:-1]) <= most_steps and max(map(math.prod, shapes)) <= 4 * most_terms
        if is_quick and len(shapes[0] + shapes[1]) > 1:
            break
    tensors = [_laid_out(draw, shape, dtype) for shape in shapes]
    return f"{a},{b}->{''.join(output)}", *tensors, [extents[letter] for letter in output], tables


def _axis(draw, extents, tables, plain):
    """Its text and its size."""
    if plain or draw.random() < 0.7:
        letter = draw.choice(list(extents))
        return letter, extents[letter]
    terms, reach = [], 1
    for letter in draw.choices(list(extents), k=draw.randint(1, 3)):
        if draw.random() < 0.4:
            name, dtype = f"t{len(tables)}", draw.choice([torch.int64, torch.int32, torch.int8])
            tables[name] = table([[draw.randint(-3, 4), 99] for _ in range(extents[letter])], dtype)[:, 0]
            terms.append(f"{name}[{letter}]")
        else:
            terms.append(letter)
            reach += extents[letter] - 1
    if terms == [letter]:
        return letter, reach
    return f"({' + '.join(terms)})", draw.choice([reach, reach + 2, max(1, reach - 2), -(-reach // 8) * 8])


def _laid_out(draw, shape, dtype):
    """Dense, or with its axes in any order, with gaps of NaN, off alignment, or expanded."""
    if not shape or draw.random() < 0.5:
        return randn(*shape, dtype=dtype)
    order = draw.sample(range(len(shape)), len(shape))
    strides, reach = [0] * len(shape), draw.choice([1, 1, 1, 2])
    for axis in order:
        strides[axis], reach = reach, reach * (shape[axis] + draw.choice([0, 0, 1, 8]))
    memory = torch.full((reach + 1,), torch.nan, dtype=dtype, device=DEVICE)
    tensor = memory.as_strided(shape, strides, draw.choice([0, 0, 1])).copy_(randn(*shape))
    return tensor.narrow(order[-1], 0, 1).expand(shape) if draw.random() < 0.2 else tensor
