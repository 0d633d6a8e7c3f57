"""ATen operators that take what a forward operator saved, and those that return more than their answer.

Random values would not do for a logsumexp, a seed, a pooling's indices or cuDNN's reserve, so the forward operator
makes them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Forward(NamedTuple):
    operator: str
    outputs: str  # the backward operator's names for them, in order; "-" for one that it does not take
    renamed: Mapping[str, str] = {}  # by the forward operator's argument, the backward one's; others go by name
    constants: Mapping[str, Any] = {}


_ATTENTION = "out logsumexp cum_seq_q cum_seq_k - - philox_seed philox_offset"
_WITH_LOGSUMEXP = {"compute_log_sumexp": True, "return_debug_mask": False}
_BAG = "- offset2bag bag_size maximum_indices"

FORWARDS = {
    "_scaled_dot_product_flash_attention_backward": Forward("_scaled_dot_product_flash_attention", _ATTENTION),
    "_scaled_dot_product_cudnn_attention_backward": Forward(
        "_scaled_dot_product_cudnn_attention", _ATTENTION, constants=_WITH_LOGSUMEXP
    ),
    "_scaled_dot_product_efficient_attention_backward": Forward(
        "_scaled_dot_product_efficient_attention", "out logsumexp philox_seed philox_offset", constants=_WITH_LOGSUMEXP
    ),
    "_scaled_dot_product_flash_attention_for_cpu_backward": Forward(
        "_scaled_dot_product_flash_attention_for_cpu", "out logsumexp"
    ),
    "_flash_attention_backward": Forward(
        "_flash_attention_forward", "out logsumexp rng_state unused", constants=_WITH_LOGSUMEXP
    ),
    "_cudnn_attention_backward": Forward(
        "_cudnn_attention_forward", "out logsumexp - - - - philox_seed philox_offset", constants=_WITH_LOGSUMEXP
    ),
    "_efficient_attention_backward": Forward(
        "_efficient_attention_forward", "out logsumexp philox_seed philox_offset", constants=_WITH_LOGSUMEXP
    ),
    "cudnn_batch_norm_backward": Forward(
        "cudnn_batch_norm",
        "- save_mean save_var reserveSpace",
        {"bias": "weight"},
        {"training": True, "exponential_average_factor": 0.1},
    ),
    "native_batch_norm_backward": Forward(
        "native_batch_norm", "- save_mean save_invstd", {"training": "train", "bias": "weight"}, {"momentum": 0.1}
    ),
    "native_layer_norm_backward": Forward("native_layer_norm", "- mean rstd", constants={"eps": 1e-5}),
    "native_group_norm_backward": Forward("native_group_norm", "- mean rstd", {"bias": "weight"}, {"eps": 1e-5}),
    "_fused_rms_norm_backward": Forward("_fused_rms_norm", "- rstd", constants={"eps": 1e-5}),
    "_weight_norm_interface_backward": Forward(
        "_weight_norm_interface", "- saved_norms", {"v": "saved_v", "g": "saved_g"}
    ),
    "log_sigmoid_backward": Forward("log_sigmoid_forward", "- buffer"),
    **{f"{loss}_backward": Forward(f"{loss}_forward", "- total_weight") for loss in ("nll_loss", "nll_loss2d")},
    "multilabel_margin_loss_backward": Forward("multilabel_margin_loss_forward", "- is_target"),
    "_ctc_loss_backward": Forward("_ctc_loss", "neg_log_likelihood log_alpha"),
    **{f"max_pool{n}d_with_indices_backward": Forward(f"max_pool{n}d_with_indices", "- indices") for n in (2, 3)},
    **{f"adaptive_max_pool{n}d_backward": Forward(f"adaptive_max_pool{n}d", "- indices") for n in (2, 3)},
    "_embedding_bag_backward": Forward("_embedding_bag", _BAG),
    "_cudnn_rnn_backward": Forward("_cudnn_rnn", "output - - reserve"),
    "mkldnn_rnn_layer_backward": Forward(
        "mkldnn_rnn_layer",
        "output hy_ cy_ workspace",
        {"cx_": "cx_tmp", **{f"weight{n}": f"weight{n + 1}" for n in range(4)}},
    ),
}

# How many of the outputs are the answer. The rest are seeds and workspaces, which may be left unwritten.
ANSWERS = {
    **{f"_scaled_dot_product_{kind}_attention": 2 for kind in ("flash", "cudnn", "efficient")},
    **{f"_{kind}_attention_forward": 2 for kind in ("flash", "cudnn", "efficient")},
    **dict.fromkeys(("cudnn_batch_norm", "_batch_norm_with_update", "_cudnn_rnn", "mkldnn_rnn_layer"), 3),
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only", "log_sigmoid_forward", "_ctc_loss"), 1),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), 1),
}

# Given wider floats, these read them as narrow ones, or overrun a workspace, and raise no error.
FIXED_PRECISION = frozenset(
    {
        *("_scaled_dot_product_cudnn_attention", "_scaled_dot_product_cudnn_attention_backward"),
        *("_cudnn_attention_forward", "_cudnn_attention_backward", "cudnn_batch_norm_backward"),
        *("_cudnn_rnn", "_cudnn_rnn_backward", "mkldnn_rnn_layer_backward"),
        *("_fused_adam", "_fused_adamw", "_fused_adagrad"),
    }
)
