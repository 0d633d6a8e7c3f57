"""A benchmark's signature as a schema: which values a parameter takes, and their one spelling."""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from farm.dtypes import dtype_name, is_dtype

_KINDS = ("dtype", "int", "float", "bool", "str")
_NOT_FINITE = ("inf", "-inf", "nan")


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str = "any"
    optional: bool = False  # takes None, which a matrix spells "none"
    default: str | None = None  # as text, for showing; None if the parameter is required

    def normalise(self, value: Any) -> Any:
        """The value as it is stored and hashed. Raises ValueError if it does not suit the parameter."""
        if self.optional and (value is None or str(value).lower() == "none"):
            return None
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        match self.kind:
            case "dtype":
                return dtype_name(value)
            case "int" if is_number and (isinstance(value, int) or value.is_integer()):
                return int(value)
            case "float" if (is_number and not 1e308 < abs(value) < math.inf) or value in _NOT_FINITE:
                # JSON has no infinity, so it travels as text.
                return float(value) if math.isfinite(float(value)) else str(value)
            case "bool" if str(value).lower() in ("true", "false"):
                return str(value).lower() == "true"
            case "str" if isinstance(value, str) or is_number:
                return str(value)
            case "any":
                _require_json(value)
                return value
        wanted = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text"}[self.kind]
        hint = "; write it without quotes" if isinstance(value, str) and re.fullmatch(r"-?[\d.]+", value) else ""
        raise ValueError(f"{self.name} takes {wanted}, not {value!r}{hint}")


def _require_json(value: Any) -> None:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _require_json(item)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} needs a parameter that is annotated as float")
    elif not isinstance(value, str | int | float | None):
        raise ValueError(f"{value} is a date or a time; put it in quotes")


def parameters_of(function: Callable[..., Any]) -> tuple[list[Parameter], bool]:
    """The function's named parameters, and whether it takes others through `**kwargs`."""
    declared = inspect.signature(function).parameters.values()
    named = [_parameter(one) for one in declared if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    return named, any(one.kind is one.VAR_KEYWORD for one in declared)


def _parameter(declared: inspect.Parameter) -> Parameter:
    required = declared.default is declared.empty
    default = None if required else str(declared.default).removeprefix("torch.")
    if declared.annotation is declared.empty:
        return Parameter(declared.name, "dtype" if is_dtype(declared.default) else "any", default=default)
    # Annotations are read as text, since postponed ones may name modules that are not imported.
    annotation = declared.annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    words = set(re.findall(r"[\w.]+", text)) - {"Union", "typing.Union"}
    nones = words & {"None", "NoneType", "Optional", "typing.Optional"}
    kinds = [word.removeprefix("torch.") for word in words - nones]
    kind = kinds[0] if len(kinds) == 1 and kinds[0] in _KINDS else "any"
    return Parameter(declared.name, kind, bool(nones) or declared.default is None, default)
