"""Small calls of every family. A case gives a function that returns a tuple of tensors, and its inputs."""

import functools

import torch

from farm_kernels import linear_attention, sparse
from farm_kernels.einsum import einsum
from farm_kernels.layernorm import layer_norm
from farm_kernels.swiglu import swiglu, swiglu_packed
from kernel_checks import DEVICE, randn


def _tensors(dtype, *shapes):
    return [randn(*shape, dtype=dtype) / 4 for shape in shapes]


def _layer_norm(dtype, rows):
    return lambda *given: (layer_norm(*given),), _tensors(dtype, (2, rows, 256), (256,), (256,))


def _product(dtype, rows):
    return lambda a, b: (einsum("mk,kn->mn", a, b),), _tensors(dtype, (16 * rows, 1024), (1024, 1024))


def _split_product(dtype, rows):
    return lambda a, b: (einsum("mk,nk->mn", a, b),), _tensors(dtype, (rows, 16384), (32, 16384))


def _swiglu(dtype, rows):
    shapes = [(rows, 64), (128, 64), (128,), (128, 64), (128,), (64, 128), (64,)]
    return lambda *given: (swiglu(*given),), _tensors(dtype, *shapes)


def _autocast_swiglu(dtype, rows):
    def compute(*given):
        with torch.autocast(DEVICE, dtype):
            return (swiglu_packed(*given),)

    return compute, _tensors(torch.float32, (rows, 64), (2, 128, 64), (2, 128), (64, 128), (64,))


def _gla(dtype, rows):
    q, k, v, g = _tensors(dtype, *[(1, rows, 2, 16)] * 4)
    return functools.partial(linear_attention.fused_recurrent_gla, output_final_state=True), [q, k, v, -g.abs()]


def _retention(dtype, rows):
    compute = functools.partial(linear_attention.chunk_retention, output_final_state=True)
    return compute, _tensors(dtype, *[(1, 16 * rows, 2, 32)] * 3)


def _decoding(dtype, rows):
    def compute(q, k, v, state):
        return linear_attention.fused_recurrent_retention(q, k, v, initial_state=state, output_final_state=True)

    return compute, _tensors(dtype, *[(rows, 1, 2, 16)] * 3) + _tensors(torch.float32, (rows, 2, 16, 16))


def _sparse_attention(dtype, rows):
    pattern = sparse.Pattern.from_mask(torch.ones(rows, rows, dtype=torch.bool, device=DEVICE).tril())

    def compute(q, k, v):
        return (sparse.spmm(sparse.softmax(sparse.sddmm(q, k, pattern), pattern), pattern, v),)

    return compute, _tensors(dtype, *[(2, rows, 32)] * 3)


def _fused_attention(dtype, rows):
    mask = torch.eye(rows, dtype=torch.bool, device=DEVICE)
    mask[0] = True
    pattern = sparse.Pattern.from_mask(mask)
    return lambda q, k, v: (sparse.attention(q, k, v, pattern),), _tensors(dtype, *[(2, rows, 32)] * 3)


CASES = {
    "layer_norm": _layer_norm,
    "product": _product,
    "split_product": _split_product,
    "swiglu": _swiglu,
    "autocast_swiglu": _autocast_swiglu,
    "gla": _gla,
    "retention": _retention,
    "decoding": _decoding,
    "sparse_attention": _sparse_attention,
    "fused_attention": _fused_attention,
}


def with_gradients(compute):
    def both_passes(*inputs):
        leaves = [one.detach().requires_grad_() for one in inputs]
        outputs = compute(*leaves)
        gradients = torch.autograd.grad(outputs, leaves, [torch.ones_like(one) for one in outputs])
        return *(one.detach() for one in outputs), *gradients

    return both_passes


def misaligned(tensor):
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def strided(tensor):
    return tensor.new_empty((*tensor.shape[:-1], tensor.shape[-1] + 16))[..., : tensor.shape[-1]].copy_(tensor)
