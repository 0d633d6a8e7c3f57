"""Values on a mask, in the formats that torch's own operations take."""

import torch


def to_dense(values: torch.Tensor, mask: torch.Tensor, fill: float = 0.0) -> torch.Tensor:
    return values.new_full((len(values), *mask.shape), fill).masked_scatter(mask, values)


def to_coo(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """[B, M, N]."""
    shape = (len(values), *mask.shape)
    return _coo(mask.expand(shape).nonzero().T, values.flatten(), shape)


def to_hybrid_coo(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """[M, N, B], dense in B, so that the batch shares its indices."""
    return _coo(mask.nonzero().T, values.T.contiguous(), (*mask.shape, len(values)))


def to_diagonal_coo(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """[B·M, B·N], with the batch along the diagonal, so that one call to cuSPARSE takes all of it."""
    batch, rows, columns = mask.expand(len(values), *mask.shape).nonzero().T
    m, n = mask.shape
    indices = torch.stack((batch * m + rows, batch * n + columns))
    return _coo(indices, values.flatten(), (len(values) * m, len(values) * n))


def to_diagonal_csr(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    coo = to_diagonal_coo(values.detach(), mask)
    return _csr(mask.sum(1).repeat(len(values)), coo.indices()[1], values.flatten(), tuple(coo.shape))


def to_batched_csr(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    lengths, columns = (one.repeat(len(values), 1) for one in (mask.sum(1), mask.nonzero()[:, 1]))
    return _csr(lengths, columns, values, (len(values), *mask.shape))


def _coo(indices: torch.Tensor, values: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.sparse_coo_tensor(indices.contiguous(), values, shape, is_coalesced=True, check_invariants=True)


def _csr(lengths: torch.Tensor, columns: torch.Tensor, values: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """With int32 indices, which cuSPARSE is faster with."""
    offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
    return torch.sparse_csr_tensor(offsets.int(), columns.int(), values, shape, check_invariants=True)
