"""The inputs of each contraction are the arguments of `einsum`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

import farm
from farm_kernels.einsum import functional, shifting
from farm_kernels.einsum.reference import cudnn_convolution, torch_shift
from farm_kernels.einsum.spec import parse
from farm_kernels.labels import labelled

PRODUCTS = {
    "mk,kn->mn": lambda a, b: torch.matmul(a, b),
    "mk,mn->kn": lambda a, b: torch.matmul(a.T, b),
    "mn,kn->mk": lambda a, b: torch.matmul(a, b.T),
}
CONVOLUTIONS = {1: "nc(h+r),crk->nkh", 2: "nc(h+r)(w+s),crsk->nkhw", 3: "nc(d+t)(h+r)(w+s),ctrsk->nkdhw"}
SHIFT_CONVOLUTION = "nc(h + sh[c])(w + sw[c]),ck->nkhw"

Tables = Mapping[str, torch.Tensor]


def _plain_inputs(spec: str, extents: Mapping[str, int], dtype: torch.dtype) -> farm.Inputs:
    parsed = parse(spec)
    a, b = (torch.randn([extents[term.letter] for (term,) in axes], dtype=dtype) for axes in (parsed.a, parsed.b))
    out_shape = [extents[term.letter] for term in parsed.output]
    return farm.Inputs(spec, a, b, None, None, bytes=_bytes(a, b, out_shape), flops=2 * math.prod(extents.values()))


def _bytes(a: torch.Tensor, b: torch.Tensor, out_shape: Sequence[int]) -> int:
    return a.nbytes + b.nbytes + math.prod(out_shape) * a.itemsize


@farm.benchmark
@labelled
def einsum_product(m: int, n: int, k: int, spec: str = "mk,kn->mn", dtype: torch.dtype = torch.float16) -> farm.Inputs:
    """A matrix product, or one of its two gradients."""
    if spec not in PRODUCTS:
        raise ValueError(f"spec must be one of {', '.join(PRODUCTS)}")
    return _plain_inputs(spec, {"m": m, "n": n, "k": k}, dtype)


@farm.benchmark
def einsum_attention(
    n: int, t: int, h: int, s: int, e: int, spec: str = "nths,hes->nhte", dtype: torch.dtype = torch.float16
) -> farm.Inputs:
    """The product of relative attention, or one of its two gradients."""
    return _plain_inputs(spec, {"n": n, "t": t, "h": h, "s": s, "e": e}, dtype)


@farm.benchmark
def einsum_convolution(
    n: int, c: int, image: list[int], k: int, r: int = 3, dtype: torch.dtype = torch.float16
) -> farm.Inputs:
    """Unpadded, of an image with one to three axes, by filters that are r long on each."""
    x, filters = torch.randn(n, c, *image, dtype=dtype), torch.randn(c, *[r] * len(image), k, dtype=dtype)
    out_shape = (n, k, *(size - r + 1 for size in image))
    flops = 2 * math.prod(out_shape) * c * r ** len(image)
    spec = CONVOLUTIONS[len(image)]
    return farm.Inputs(spec, x, filters, out_shape, None, bytes=_bytes(x, filters, out_shape), flops=flops)


@farm.benchmark
def einsum_shift_convolution(n: int, c: int, h: int, w: int, k: int, dtype: torch.dtype = torch.float16) -> farm.Inputs:
    """Each channel shifted by −1 to 1 each way, then a 1×1 convolution."""
    x, filters = torch.randn(n, c, h, w, dtype=dtype), torch.randn(c, k, dtype=dtype)
    tables = {name: torch.randint(-1, 2, (c,), dtype=torch.int32) for name in ("sh", "sw")}
    out_shape, flops = (n, k, h, w), 2 * n * c * h * w * k
    return farm.Inputs(
        SHIFT_CONVOLUTION, x, filters, out_shape, tables, bytes=_bytes(x, filters, out_shape), flops=flops
    )


@farm.benchmark
def shift(n: int, c: int, h: int, w: int, dtype: torch.dtype = torch.float16) -> farm.Inputs:
    """Each channel shifted by −1 to 1 each way."""
    x = torch.randn(n, c, h, w, dtype=dtype, requires_grad=True)
    shifts = torch.randint(-1, 2, (c, 2), dtype=torch.int32)
    return farm.Inputs(x, shifts, bytes={"fwd": 2 * x.nbytes, "bwd": 2 * x.nbytes})


for _benchmark in (einsum_product, einsum_attention, einsum_convolution, einsum_shift_convolution):
    _benchmark.provider("triton")(functional.einsum)


@einsum_product.reference("cublas")
def cublas(spec: str, a: torch.Tensor, b: torch.Tensor, *_: None) -> torch.Tensor:
    return PRODUCTS[spec](a, b)


@einsum_attention.reference("torch")
def torch_einsum(spec: str, a: torch.Tensor, b: torch.Tensor, *_: None) -> torch.Tensor:
    return torch.einsum(spec, a, b)


def _as_cudnn_takes(_: str, x: torch.Tensor, filters: torch.Tensor, *__: Any) -> tuple[torch.Tensor, ...]:
    """cuDNN gets its filters in its own order, untimed."""
    return x, filters.movedim(-1, 0).contiguous()


def _channels_last(*inputs: Any) -> tuple[torch.Tensor, ...]:
    tensors = (one[:, :, None] if one.ndim == 3 else one for one in _as_cudnn_takes(*inputs))  # 1-D has no such format
    return tuple(one.movedim(1, -1).contiguous().movedim(-1, 1) for one in tensors)


einsum_convolution.reference("cudnn", prepare=_as_cudnn_takes)(cudnn_convolution)
einsum_convolution.provider("channels_last", prepare=_channels_last, check=False)(cudnn_convolution)


@shift.provider("cuda")
def cuda_shift(x: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    if not x.is_cuda:
        raise farm.Skip("shift needs a GPU")
    return shifting.shift(x, shifts)


shift.reference("torch")(torch_shift)


@shift.provider("copy", check=False)
def copy(x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    return x.clone()


def _in_two_steps(_: str, x: torch.Tensor, filters: torch.Tensor, __: Any, tables: Tables) -> tuple[torch.Tensor, ...]:
    return x, torch.stack((tables["sh"], tables["sw"]), 1), filters.T.contiguous()[:, :, None, None]


@einsum_shift_convolution.provider("cudnn", prepare=_in_two_steps)
def cuda_shift_then_cudnn(x: torch.Tensor, shifts: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
    return cudnn_convolution(cuda_shift(x, shifts), filters)


@einsum_shift_convolution.reference("torch", prepare=_in_two_steps)
def torch_shift_then_cudnn(x: torch.Tensor, shifts: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
    return cudnn_convolution(torch_shift(x, shifts).contiguous(), filters)


def _matrices(like: torch.Tensor, batch: int, m: int, n: int, k: int) -> tuple[torch.Tensor, ...]:
    return tuple(like.new_empty(shape).normal_().squeeze(0) for shape in ((batch, m, k), (batch, k, n)))


def _attention_as_matrices(spec: str, a: torch.Tensor, b: torch.Tensor, *_: None) -> tuple[torch.Tensor, ...]:
    left, right, output = spec.replace("->", ",").split(",")
    extents = dict(zip(left + right, a.shape + b.shape, strict=True))
    both = set(left) & set(right)
    groups = both & set(output), set(left) - both, set(right) - both, both - set(output)
    return _matrices(a, *(math.prod(extents[letter] for letter in group) for group in groups))


def _convolution_as_matrices(
    _: str, x: torch.Tensor, filters: torch.Tensor, out_shape: Sequence[int], __: Any
) -> tuple[torch.Tensor, ...]:
    k = out_shape[1]
    return _matrices(x, 1, math.prod(out_shape) // k, k, filters.numel() // k)


# The yardstick: a plain product with as many operations.
einsum_attention.provider("matmul", prepare=_attention_as_matrices, check=False)(torch.matmul)
for _benchmark in (einsum_convolution, einsum_shift_convolution):
    _benchmark.provider("matmul", prepare=_convolution_as_matrices, check=False)(torch.matmul)
