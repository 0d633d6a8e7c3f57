"""From a case's parameters or config, as JSON has them, to a function's arguments."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from farm.errors import BadInput, unknown
from farm.measuring.compat.autotuners import with_config
from farm.parameters import parameters_of
from farm.tuning.kernels import AUTOTUNED


def configured(function: Callable[..., Any], config: dict[str, Any]) -> Callable[..., Any]:
    """The config is for the function, unless it names an autotuned kernel that the function launches."""
    if AUTOTUNED in config and AUTOTUNED not in (one.name for one in parameters_of(function)[0]):
        return with_config(function, config)
    return functools.partial(function, **arguments_for(function, config))


def arguments_for(function: Callable[..., Any], params: dict[str, Any]) -> dict[str, Any]:
    """Checked here too, for a run whose submitter could not import the benchmark."""
    try:
        declared, takes_others = parameters_of(function)
    except ValueError:  # one of torch's own functions has no signature
        return params
    by_name = {parameter.name: parameter for parameter in declared}
    arguments = dict(params)
    for name, given in params.items():
        if name not in by_name:
            if not takes_others:
                raise BadInput(unknown("parameter", name, by_name))
            continue
        arguments[name] = value = by_name[name].normalise(given)
        if value is not None and by_name[name].kind in ("dtype", "float"):
            arguments[name] = getattr(torch, value) if by_name[name].kind == "dtype" else float(value)
    return arguments
