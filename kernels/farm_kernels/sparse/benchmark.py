"""Each provider gets the mask and the values in its own format, made outside the timing."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import farm
from farm_kernels.sparse import functional, torch_formats
from farm_kernels.sparse.masks import make_mask
from farm_kernels.sparse.pattern import Pattern


@farm.benchmark
def sddmm(
    b: int,
    m: int,
    k: int,
    sparsity: float,
    mask: str = "uniform",
    dtype: torch.dtype = torch.float32,
    grad: bool = False,
) -> farm.Inputs:
    """The dot products of rows of two [b, m, k] tensors, at the positions of an [m, m] mask."""
    kept = make_mask(mask, m, sparsity)
    left, right = (torch.randn(b, m, k, dtype=dtype, requires_grad=grad) for _ in range(2))
    return farm.Inputs(left, right, kept, **_work(b * int(kept.sum()), left, right))


@farm.benchmark
def masked_matmul(
    b: int,
    m: int,
    k: int,
    sparsity: float,
    mask: str = "uniform",
    dtype: torch.dtype = torch.float32,
    grad: bool = False,
) -> farm.Inputs:
    """[b, m, k] times [b, k, m] on a pattern. With mask="boolean" it is dense, under a mask for each of the batch."""
    is_dense = mask == "boolean"
    kept = torch.rand(b, m, m) >= sparsity if is_dense else make_mask(mask, m, sparsity)
    left, right = (torch.randn(shape, dtype=dtype, requires_grad=grad) for shape in ((b, m, k), (b, k, m)))
    if is_dense:
        result_and_mask = kept.numel() * left.itemsize + kept.nbytes
        return farm.Inputs(left, right, kept, **_work(int(kept.sum()), left, right, result_and_mask))
    return farm.Inputs(left, right, kept, **_work(b * int(kept.sum()), left, right))


@farm.benchmark
def sparse_softmax(
    b: int, m: int, sparsity: float, mask: str = "uniform", dtype: torch.dtype = torch.float32, grad: bool = False
) -> farm.Inputs:
    """The softmax over the stored entries of each row of [b, m, m]."""
    kept = make_mask(mask, m, sparsity)
    values = torch.randn(b, int(kept.sum()), dtype=dtype, requires_grad=grad)
    return farm.Inputs(values, kept, bytes={"fwd": 2 * values.nbytes, "bwd": 3 * values.nbytes})


@farm.benchmark
def spmm(
    b: int,
    m: int,
    k: int,
    sparsity: float,
    mask: str = "uniform",
    dtype: torch.dtype = torch.float32,
    grad: bool = False,
) -> farm.Inputs:
    """A sparse [b, m, m] times a dense [b, m, k]."""
    kept = make_mask(mask, m, sparsity)
    values = torch.randn(b, int(kept.sum()), dtype=dtype, requires_grad=grad)
    dense = torch.randn(b, m, k, dtype=dtype, requires_grad=grad)
    return farm.Inputs(values, kept, dense, **_work(values.numel(), dense, dense))


def _work(
    entries: int, along_rows: torch.Tensor, along_columns: torch.Tensor, stored_bytes: int | None = None
) -> dict[str, Any]:
    """The operations of the stored entries, and one pass over them and over a product's two dense tensors."""
    flops = 2 * entries * along_rows.shape[2]
    moved = (stored_bytes or entries * along_rows.itemsize) + along_rows.nbytes + along_columns.nbytes
    return {"flops": {"fwd": flops, "bwd": 2 * flops}, "bytes": {"fwd": moved, "bwd": 2 * moved}}


# Ours.


def _with_pattern(keep_tiles: bool, *inputs: torch.Tensor) -> list[Any]:
    return [
        Pattern.from_mask(one, keep_tiles=keep_tiles) if one.dtype == torch.bool and one.ndim == 2 else one
        for one in inputs
    ]


def _add_ours(benchmark: Any, function: Callable[..., torch.Tensor], schedules: tuple[str, ...] = ()) -> None:
    benchmark.provider("default", prepare=functools.partial(_with_pattern, False))(function)
    for schedule in schedules:
        prepare = functools.partial(_with_pattern, schedule == "tiles")
        benchmark.provider(schedule, prepare=prepare)(functools.partial(_scheduled, function, schedule))


def _scheduled(function: Callable[..., torch.Tensor], schedule: str, *arguments: Any) -> torch.Tensor:
    if not any(isinstance(one, Pattern) for one in arguments):
        raise farm.Skip("a boolean mask has one schedule, the default")
    return function(*arguments, schedule=schedule)


_add_ours(sddmm, functional.sddmm, functional.SDDMM_SCHEDULES)
_add_ours(masked_matmul, functional.masked_matmul, functional.SDDMM_SCHEDULES)
_add_ours(sparse_softmax, functional.softmax)
_add_ours(spmm, functional.spmm, functional.SPMM_SCHEDULES)


# torch's products at a mask's positions. Each takes b as [B, K, N], which for SDDMM is a view.


def _sampler(
    name: str, form: Callable[[torch.Tensor, torch.Tensor], Any], is_reference: bool = False
) -> Callable[[Callable[..., torch.Tensor]], None]:
    """Adds a provider to both benchmarks. `form(a, mask)` gives the mask as it takes it."""

    def prepare(transpose: bool, a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor) -> tuple[Any, ...]:
        if mask.ndim == 3 and not is_reference:
            raise farm.Skip("with a boolean mask the result is dense")
        return a, b.mT if transpose else b, form(a, mask)

    def finish(output: torch.Tensor, a: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        return output if output.layout == torch.strided else output.values().view(len(a), -1)

    def register(function: Callable[..., torch.Tensor]) -> None:
        for benchmark in (sddmm, masked_matmul):
            add = benchmark.reference if is_reference else benchmark.provider
            add(name, prepare=functools.partial(prepare, benchmark is sddmm), finish=finish)(function)

    return register


def _zeros_as(convert: Callable[..., torch.Tensor]) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    return lambda a, mask: convert(a.new_zeros(len(a), int(mask.sum())), mask)


def _require_fp32(tensor: torch.Tensor) -> None:
    if tensor.itemsize < 4:
        raise farm.Skip(f"torch has no such sparse operation in {tensor.dtype}")


@_sampler("dense", lambda a, mask: ~mask if mask.ndim == 3 else mask.flatten().nonzero()[:, 0], is_reference=True)
def _dense_product(a: torch.Tensor, b: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
    product = torch.bmm(a, b)
    return product.masked_fill_(where, -torch.inf) if where.ndim == 3 else product.flatten(1).index_select(1, where)


@_sampler("coo", _zeros_as(torch_formats.to_coo))
def _coo_product(a: torch.Tensor, b: torch.Tensor, coo: torch.Tensor) -> torch.Tensor:
    return torch.bmm(a, b).sparse_mask(coo)


@_sampler("coo_gather", lambda a, mask: mask.nonzero().T.contiguous())
def _gathered_product(a: torch.Tensor, b: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vecdot(a.index_select(1, indices[0]), b.mT.contiguous().index_select(1, indices[1]))


@_sampler("csr", _zeros_as(torch_formats.to_diagonal_csr))
def _diagonal_product(a: torch.Tensor, b: torch.Tensor, csr: torch.Tensor) -> torch.Tensor:
    _require_fp32(a)
    return torch.sparse.sampled_addmm(csr, a.flatten(0, 1), b.mT.flatten(0, 1).T, beta=0.0)


@_sampler("csr_batched", _zeros_as(torch_formats.to_batched_csr))
def _batched_product(a: torch.Tensor, b: torch.Tensor, csr: torch.Tensor) -> torch.Tensor:
    _require_fp32(a)
    if a.requires_grad:
        raise farm.Skip("torch has no gradient for a batch of sampled products")
    return torch.sparse.sampled_addmm(csr, a, b, beta=0.0)


sddmm.provider("unmasked", check=False)(lambda a, b, mask: torch.bmm(a, b.mT))
masked_matmul.provider("unmasked", check=False)(lambda a, b, mask: torch.bmm(a, b))


# torch's softmax.


def _logits(fill: float, values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return torch_formats.to_dense(values, mask, fill)


@sparse_softmax.reference("dense", prepare=functools.partial(_logits, -torch.inf), finish=lambda y, _, mask: y[:, mask])
@sparse_softmax.provider("unmasked", prepare=functools.partial(_logits, 0.0), check=False)
def _dense_softmax(logits: torch.Tensor) -> torch.Tensor:
    return logits.softmax(-1)


@sparse_softmax.provider("coo", prepare=torch_formats.to_coo, finish=lambda y, x, _: y.coalesce().values().view_as(x))
def _coo_softmax(coo: torch.Tensor) -> torch.Tensor:
    _require_fp32(coo)
    return torch.sparse.softmax(coo, 2)


@sparse_softmax.provider(
    "coo_hybrid", prepare=torch_formats.to_hybrid_coo, finish=lambda y, *_: y.coalesce().values().T
)
def _hybrid_softmax(coo: torch.Tensor) -> torch.Tensor:
    _require_fp32(coo)
    return torch.sparse.softmax(coo, 1)


# torch's SpMM.


def _matrix_as(convert: Callable[..., torch.Tensor]) -> Callable[..., tuple[torch.Tensor, ...]]:
    return lambda values, mask, dense: (convert(values, mask), dense)


def _random_matrix(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Not zeros, which draw less power and so run at a higher clock."""
    return values.new_empty(len(values), *mask.shape).normal_().requires_grad_(values.requires_grad)


spmm.reference("dense", prepare=_matrix_as(torch_formats.to_dense))(torch.bmm)
spmm.provider("unmasked", prepare=_matrix_as(_random_matrix), check=False)(torch.bmm)


@spmm.provider("coo", prepare=_matrix_as(torch_formats.to_diagonal_coo))
@spmm.provider("csr", prepare=_matrix_as(torch_formats.to_diagonal_csr))
def _diagonal_spmm(matrix: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
    if matrix.is_sparse or not matrix.is_cuda:
        _require_fp32(dense)
    return torch.mm(matrix, dense.flatten(0, 1)).unflatten(0, (len(dense), -1))


@spmm.provider("csr_batched", prepare=_matrix_as(torch_formats.to_batched_csr))
def _batched_spmm(matrix: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
    if not matrix.is_cuda:
        raise farm.Skip("torch multiplies a batch of CSR matrices on a GPU only")
    try:
        return torch.bmm(matrix, dense)
    except RuntimeError as error:
        if "batched CSR" not in str(error):
            raise
        raise farm.Skip("this torch cannot multiply a batch of CSR matrices; `csr` takes the whole batch") from None
