"""The bytes and the floating-point operations that a call cannot do without."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from farm.capture import notation
from farm.measuring.checking import trees

_GATHERS = (
    *("embedding", "index", "_unsafe_index", "index_select", "gather", "take"),
    *("nll_loss_forward", "nll_loss2d_forward", "_embedding_bag", "_embedding_bag_forward_only"),
)
_SCATTERS = (
    *("index_put", "_index_put_impl", "index_add", "index_copy", "index_fill", "masked_fill", "scatter"),
    *("scatter_add", "scatter_reduce"),
)
_OVERWRITES = ("copy", "fill", "zero", "normal", "uniform", "bernoulli", "random", "exponential")
_SHAPED_BY_SELF = (
    *("nll_loss_backward", "nll_loss2d_backward", "max_pool2d_with_indices_backward"),
    *("avg_pool2d_backward", "_adaptive_avg_pool2d_backward"),
)
_LEFT_FACTORS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm"), "self"),
    **{"addmm": "mat1", "_addmm_activation": "mat1", "baddbmm": "batch1"},
}


def bytes_of(base: str, arguments: Mapping[str, Any], written: Iterable[str], returned: Any) -> float:
    """`base` is ATen's name for the operator. An input that it may read only in part does not count."""
    written = list(written)
    unread = {"out", "grad_input"} & set(written)
    if base in (*_GATHERS, *_SHAPED_BY_SELF) or base.endswith("_like") or base.startswith("new_"):
        unread |= {"self", "weight"}
    if base in (*_SCATTERS, *_OVERWRITES) and written:
        unread.add("self")
    read = _size([value for name, value in arguments.items() if name not in unread])
    return read if base in _SCATTERS and written else read + _size([returned, [arguments[name] for name in written]])


def _size(tree: Any) -> int:
    distinct = {(one.data_ptr(), one.shape, one.stride()): one for one in trees.tensors(tree)}
    return sum(one.itemsize * min(one.numel(), notation.span(one.shape, one.stride())) for one in distinct.values())


def flops_of(base: str, arguments: Mapping[str, Any], returned: Any) -> float | None:
    """Of products, convolutions and attention."""
    if base in _LEFT_FACTORS:
        return 2 * returned.numel() * arguments[_LEFT_FACTORS[base]].shape[-1]
    if base == "_grouped_mm":
        left, right = arguments["self"], arguments["mat2"]
        return 2 * left.shape[-2:].numel() * right.shape[-1] * (len(left) if left.dim() == right.dim() == 3 else 1)
    if base in ("convolution", "convolution_backward"):
        output = returned if base == "convolution" else arguments["grad_output"]
        passes = 1 if base == "convolution" else sum(arguments["output_mask"][:2])
        places: torch.Tensor = arguments["input"] if arguments["transposed"] else output
        return 2 * passes * places.numel() * math.prod(arguments["weight"].shape[1:])
    if base.startswith("_scaled_dot_product") and "query" in arguments:
        query, key, value = (arguments[name] for name in ("query", "key", "value"))
        rows, columns = query.shape[-2], key.shape[-2]
        diagonal = min(rows, columns)
        scores = (
            diagonal * (diagonal + 1) / 2 + (rows - diagonal) * columns if arguments["is_causal"] else rows * columns
        )
        depth = (3 * key.shape[-1] + 2 * value.shape[-1]) if "backward" in base else key.shape[-1] + value.shape[-1]
        return 2 * query.shape[:-2].numel() * scores * depth
    return None
