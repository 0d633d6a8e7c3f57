"""Parameters that only label a point of the `models` matrix, so that rows carry them and `--set` can choose by them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import farm

_LABELS = [
    inspect.Parameter("model", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=str | None),
    inspect.Parameter("kept_out", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=bool),
]


def labelled(make_inputs: Callable[..., farm.Inputs]) -> Callable[..., farm.Inputs]:
    """Adds `model` and `kept_out` to a benchmark's function, which never sees them."""

    @functools.wraps(make_inputs)
    def without_labels(*args: Any, model: str | None = None, kept_out: bool = False, **params: Any) -> farm.Inputs:
        return make_inputs(*args, **params)

    own = inspect.signature(make_inputs)
    vars(without_labels)["__signature__"] = own.replace(parameters=[*own.parameters.values(), *_LABELS])
    return without_labels
