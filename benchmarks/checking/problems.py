"""A problem of KernelBench as a benchmark, with its weights in the module. KERNELBENCH is the levels' folder."""

import copy
import os
import runpy
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

import farm


@farm.benchmark
def problem(name: str, dtype: torch.dtype, most_elements: int = 2**27) -> farm.Inputs:
    """The batch is cut until the inputs have at most `most_elements`, where the problem has one."""
    source = runpy.run_path(str(Path(os.environ["KERNELBENCH"], f"{name}.py")))
    get_inputs = source["get_inputs"]
    if batch := source.get("batch_size"):
        with torch.device("meta"):
            count = sum(one.numel() for one in get_inputs() if isinstance(one, torch.Tensor))
        source["batch_size"] = get_inputs.__globals__["batch_size"] = min(batch, max(2, batch * most_elements // count))
    model = source["Model"](*source["get_init_inputs"]()).to(dtype)
    inputs = tree_map_only(torch.Tensor, lambda one: one.to(dtype) if one.is_floating_point() else one, get_inputs())
    return farm.Inputs(model, *inputs)


@problem.reference("model")
def forward(model: torch.nn.Module, *inputs: Any) -> Any:
    return model(*inputs)


problem.provider("copy", prepare=lambda model, *inputs: (copy.deepcopy(model), *inputs))(forward)
problem.provider("same")(forward)
problem.provider("zeros")(lambda *arguments: tree_map_only(torch.Tensor, torch.zeros_like, forward(*arguments)))
