"""The definition of einsum, evaluated at every value of every letter. It shares nothing with the kernels' parser."""

import re

import torch


def evaluate(spec, a, b, out_shape=None, tables=None):
    *operands, output = re.split(",|->", spec.replace(" ", ""))
    axes = [[axis.strip("()") for axis in re.findall(r"\(.*?\)|.", operand)] for operand in operands]
    extents = dict(zip(output, out_shape or (), strict=False))
    for indices, tensor in zip(axes, (a, b), strict=True):
        extents |= {index: size for index, size in zip(indices, tensor.shape, strict=True) if len(index) == 1}
    letters = [*output, *(letter for letter in extents if letter not in output)]
    values = {
        letter: torch.arange(extents[letter], device=a.device).view([-1 if one == letter else 1 for one in letters])
        for letter in letters
    }

    def value(term):
        return values[term] if len(term) == 1 else tables[term[:-3]].long()[values[term[-2]]]

    def read(tensor, indices):
        sums = [sum(map(value, index.split("+"))) for index in indices]
        # Whatever is outside an axis reads the zero that is appended to it.
        places = [one.where((one >= 0) & (one < size), size) for one, size in zip(sums, tensor.shape, strict=True)]
        padded = torch.nn.functional.pad(tensor.double(), [0, 1] * tensor.ndim) if places else tensor.double()
        return padded[tuple(places)]

    terms = (read(a, axes[0]) * read(b, axes[1])).expand([extents[letter] for letter in letters])
    return terms[..., None].sum(list(range(len(output), len(letters) + 1)))
