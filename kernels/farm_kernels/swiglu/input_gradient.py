"""dx = da W1 + db W2, for weights that are not packed.

cuBLAS takes two products for it, and the second reads back what the first wrote. einsum's kernel in CUDA C++ takes one.
"""

import functools

import torch

from farm_kernels.einsum.configs import Overrides
from farm_kernels.einsum.matmul.configs import Shape
from farm_kernels.einsum.matmul.launching import MatmulLaunch
from farm_kernels.launching import Card, card_of, cdiv, copy_engine_serves, launcher
from farm_kernels.swiglu.casting import own_dtype_product
from farm_kernels.swiglu.configs import sums_in_one_product


def _empty_gradient(dab: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor) -> torch.Tensor:
    return dab.new_empty((dab.shape[0], w1.shape[1]))


@launcher("swiglu_input_gradient", _empty_gradient)
def input_gradient(dab: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor) -> torch.Tensor:
    rows, (width, inputs), card = dab.shape[0], w1.shape, card_of(dab.device)
    da, db = dab[:, :width], dab[:, width:]
    are_dense = all(one.is_contiguous() for one in (dab, w1, w2))
    if sums_in_one_product(rows, inputs, width, dab.dtype, card) and are_dense and copy_engine_serves([da, w1, w2]):
        dx = _empty_gradient(dab, w1, w2)
        _product_for(rows, inputs, width, card).run_terms((da, db), (w1, w2), dx)
        return dx
    return own_dtype_product(da, w1).addmm_(db, w2)


@functools.lru_cache(maxsize=4096)
def _product_for(rows: int, inputs: int, width: int, card: Card) -> MatmulLaunch:
    # An expert's rows change at every step, and choosing a tile takes milliseconds.
    shape = Shape(cdiv(rows, 64) * 64, inputs, width, left_is_transposed=False, right_is_transposed=True, terms=2)
    matrices = ((rows, width), (2 * width, 1)), ((width, inputs), (inputs, 1)), ((rows, inputs), (inputs, 1))
    return MatmulLaunch(shape, matrices, False, card, Overrides())
