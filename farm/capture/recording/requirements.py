"""What values an operator needs in each tensor. For ATen's, that follows from the operator and the shapes."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from farm.capture.notation import Tensor, Values
from farm.capture.recording import structure
from farm.capture.recording.layouts import tensors_of
from farm.capture.saved import FORWARDS

_POSITIVE, _FRACTION, _SMALL = (Values("uniform", ends) for ends in ((0.5, 1.5), (0.05, 0.95), (-0.05, 0.05)))
_LOSSES = ("nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward", "nll_loss2d_backward")
_MARGIN_LOSSES = ("multi_margin_loss", "multi_margin_loss_backward")
_OVERWRITING = ("scatter", "index_copy", "put")
_ALONG_DIM = ("gather", "index_select", "index_add", "index_fill", "index_reduce", "scatter_add", "scatter_reduce")
_PUTTING = ("index_put", "_index_put_impl", "_unsafe_index_put")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_DATA = ("self", "other", "tensors", "src", "source", "values", "value", "out", "input", "mat2")  # any values will do

_BY_OPERATOR = {
    **{(name, "self"): _POSITIVE for name in ("sqrt", "rsqrt", "reciprocal", "pow", "log", "log2", "log10", "log1p")},
    **{(name, "self"): _POSITIVE for name in ("lgamma", "digamma", "poisson", "multinomial", "_standard_gamma")},
    **{(name, "self"): _FRACTION for name in ("acos", "asin", "atanh", "erfinv", "logit", "bernoulli")},
    **{(name, "other"): _POSITIVE for name in ("div", "floor_divide", "remainder", "fmod", "xlogy", "xlog1py")},
    **{
        (name, argument): _FRACTION
        for name in ("binary_cross_entropy", "binary_cross_entropy_backward")
        for argument in ("self", "target")
    },
    **{(name, "weight"): _POSITIVE for name in _LOSSES},
    **{(name, "weight"): _SMALL for name in ("_cudnn_rnn", "_cudnn_rnn_backward")},
    **{(name, f"weight{n}"): _SMALL for name in ("mkldnn_rnn_layer", "mkldnn_rnn_layer_backward") for n in range(5)},
    ("acosh", "self"): Values("uniform", (1.5, 3)),
    ("addcdiv", "tensor2"): _POSITIVE,
    ("bernoulli", "p"): _FRACTION,
    ("normal", "std"): _POSITIVE,
    ("_softmax_backward_data", "output"): _FRACTION,
    ("_log_softmax_backward_data", "output"): Values("uniform", (-8, 0)),
}
_BY_ARGUMENT = {
    **dict.fromkeys(("running_var", "invstd", "exp_avg_sqs", "max_exp_avg_sqs", "state_sums"), _POSITIVE),
    **dict.fromkeys(("grad_scale", "inv_scale", "scale_a", "scale_b", "lr"), _POSITIVE),
    **dict.fromkeys(("sorted_sequence", "boundaries"), Values("ascending", (-2, 2))),
    "state_steps": Values("integers", (1, 100)),
    "found_inf": Values("integers", (0, 1)),
    "random_samples": _FRACTION,
    "weight_buf": _SMALL,
}


def with_values(base: str, described: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """`base` is ATen's name for the operator, or empty."""

    def completed(name: str, layout: Any, value: Any, position: int = 0) -> Any:
        if isinstance(layout, Tensor):
            return layout._replace(values=_values(base, name, value, position, arguments))
        if type(layout) is tuple:
            return tuple(completed(name, *pair, at) for at, pair in enumerate(zip(layout, value, strict=True)))
        return layout

    valid = {name: completed(name, layout, arguments[name]) for name, layout in described.items()}
    if base in _COMPARISONS and type(other := valid.get("other")) is int and _holds_integers(arguments["self"]):
        low = max(other - 2, torch.iinfo(arguments["self"].dtype).min)
        valid["self"] = valid["self"]._replace(values=Values("integers", (low, other + 2)))  # or one answer fits all
    return valid


def _holds_integers(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def _values(base: str, name: str, tensor: torch.Tensor, position: int, arguments: Mapping[str, Any]) -> Values | None:
    if base in FORWARDS and name in FORWARDS[base].outputs.split():
        return Values("saved")
    if not tensor.numel() or base == "native_dropout_backward":
        return None
    if base == "nonzero":
        return structure.of_mask(tensor)
    if tensor.dtype == torch.bool:
        if base in _PUTTING and name == "indices" and arguments["values"].numel() > 1:
            return structure.of_mask(tensor, is_count_exact=True)
        if base == "masked_scatter" and name == "mask":
            return structure.of_mask(tensor, is_count_exact=True)
        return structure.of_mask(tensor) if not base or name not in _DATA else None
    if _holds_integers(tensor):
        if indices := _indices(base, name, tensor, position, arguments):
            return indices
        others = [one.shape for one in tensors_of(list(arguments.values())) if one is not tensor]
        sizes = {size for shape in others for size in (*shape, shape[:2].numel())}  # a batch of sequences may be packed
        return None if base and name in _DATA else structure.of_integers(tensor, sizes)
    if not base:
        return structure.of_additive_mask(tensor) or structure.of_floats(tensor)
    if "mask" in name or (name in ("attn_bias", "bias") and "attention" in base):
        return structure.of_additive_mask(tensor)
    return _BY_OPERATOR.get((base, name)) or _BY_ARGUMENT.get(name)


def _indices(base: str, name: str, tensor: torch.Tensor, position: int, arguments: Mapping[str, Any]) -> Values | None:
    first = arguments.get("self", tensor)
    if name == "indices" and "embedding" in base:
        return _below(arguments.get("num_weights") or len(arguments["weight"]))
    if name == "offsets" and "embedding_bag" in base:
        count = arguments["indices"].numel()
        return Values("offsets", (0, count if arguments.get("include_last_offset") else count - count // len(tensor)))
    if name == "target" and base in (*_LOSSES, *_MARGIN_LOSSES):
        return _below(first.shape[min(1, first.dim() - 1)])
    if name == "targets" and "ctc_loss" in base:
        return Values("integers", (1, arguments["log_probs"].shape[-1] - 1))  # the blank is the first or the last
    if name == "lengths" and base == "_pack_padded_sequence":
        return Values("counts", (structure.total(tensor) // len(tensor) * len(tensor),))  # equal ones are in order
    if name == "repeats":
        return Values("counts", (structure.total(tensor),))
    if name == "offs":
        return structure.of_group_ends(tensor)
    if name == "index" and base in (*_ALONG_DIM, *_OVERWRITING, "take"):
        dim = arguments.get("dim")
        size = first.numel() if dim is None or not first.dim() else first.shape[dim]
        along = (dim or 0) % tensor.dim() if base.startswith("scatter") and tensor.dim() else None
        count = tensor.numel() if along is None else tensor.shape[along]
        # Where two writes meet, either may win, so the answer would change from call to call.
        if count <= size and (base in _OVERWRITING or (base not in _ALONG_DIM[:2] and structure.is_distinct(tensor))):
            return Values("distinct", (size,), () if along is None else (("dim", along),))
        return _below(size)
    if name == "indices" and base in ("index", "_unsafe_index", *_PUTTING):
        return _advanced_index(base, position, arguments)
    return None


def _advanced_index(base: str, position: int, arguments: Mapping[str, Any]) -> Values:
    indices, sizes, dim = arguments["indices"], {}, 0
    for at, index in enumerate(indices):
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask:
            sizes[at] = arguments["self"].shape[dim]
        dim += index.dim() if is_mask else 1
    if position not in sizes:
        return structure.of_mask(indices[position], is_count_exact=True)
    own, size = indices[position], sizes[position]
    if base not in _PUTTING:
        return _below(size)
    if own.numel() <= size and (not arguments.get("accumulate") or structure.is_distinct(own)):
        return Values("distinct", (size,))
    alike = [at for at in sizes if indices[at].shape == own.shape]
    if arguments.get("accumulate") or own.numel() > math.prod(sizes[at] for at in alike):
        return _below(size)
    return Values("coordinates", (tuple(sizes[at] for at in alike), alike.index(position)))


def _below(size: int) -> Values:
    return Values("integers", (0, size))
