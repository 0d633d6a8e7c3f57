"""Chooses a table's config for one function, once for each shape."""

import inspect
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from farm.dtypes import is_dtype, is_dtype_name
from farm.errors import BadInput, unknown
from farm.parameters import parameters_of
from farm.tuning.code_hashes import code_hashes
from farm.tuning.kernels import LAUNCH_OPTIONS, is_kernel, python_function
from farm.tuning.shapes import distance
from farm.tuning.table import CPU, Table, Winner

Config = dict[str, Any]

_CALLERS_FRAME = 7


class Chooser:
    def __init__(self, table: Table, path: Path, function: Any, defaults: Config | None) -> None:
        self._table, self._path, self._function, self._defaults = table, path, function, defaults
        self._plain = python_function(function)
        self._parameters, self._takes_others = parameters_of(self._plain)
        self._every = [winner for card in table.cards.values() for winner in card.winners]
        self._by_card: dict[str, list[Winner]] = {}
        self._known = [*(one.name for one in self._parameters), *(LAUNCH_OPTIONS if is_kernel(function) else ())]
        for name in defaults or ():  # now, since they are first used on some other machine
            if name not in self._known and not self._takes_others:
                raise BadInput(f"defaults: {unknown(f'argument of {self._plain.__name__}', name, self._known)}")

    def parameter_for(self, name: str) -> str:
        """A kernel's `M` is a matrix's `m`."""
        known = list(dict.fromkeys(key for winner in self._every for key in winner.params))
        if not (found := [name] if name in known else [one for one in known if one.lower() == name.lower()]):
            raise BadInput(f"{self._path}: {unknown('parameter', name, known)}")
        return found[0]

    def choose(self, shape: Mapping[str, Any], dtype: Any, device: Any, positional: int) -> Config:
        """`dtype` and `device` are the first tensor's. Arguments that the caller gives by position are left out."""
        self._require_sizes(shape)
        if (card := _card_of(device)) not in self._by_card:
            self._by_card[card] = self._winners_on(card)
        if winners := self._by_card[card]:
            config = self._arguments(self._nearest(winners, shape, dtype).config)
        elif self._has_defaults():
            config = self._defaults or {}
        else:
            config = self._arguments(self._nearest(self._every, shape, dtype).config, drop_unknown=True)
        given = list(inspect.signature(self._plain).parameters.values())[:positional]
        taken = {one.name for one in given if one.kind is not one.KEYWORD_ONLY}
        return {name: value for name, value in config.items() if name not in taken}

    def _require_sizes(self, shape: Mapping[str, Any]) -> None:
        """A tensor stands for its dtype, which is equally far from every size."""
        for name in (name for name, value in shape.items() if is_dtype(value)):
            parameter = self.parameter_for(name)
            if not any(isinstance(one.params.get(parameter), str) for one in self._every):
                raise BadInput(
                    f"the key {name} of {self._plain.__name__} is a tensor or a dtype, and in {self._path} it is not. "
                    'A function can give a size, as in key=lambda x, *_, **__: {"n": len(x)}'
                )

    def _winners_on(self, name: str) -> list[Winner]:
        """None, with a warning, if the table cannot be trusted there."""
        if (card := self._table.cards.get(name)) and card.winners:
            now = code_hashes(self._function)  # only now, since what it calls may be defined below it
            changed = [one for one in now if not set(now[one]) <= set(card.code_hashes.get(one, now[one]))]
            if not changed:
                return card.winners
            reason = f"{', '.join(changed)} has changed since {self._path} was tuned"
        else:
            reason = f"{self._path} has no winners for {name}, only for {', '.join(self._table.cards)}"
        taken = "its defaults" if self._has_defaults() else "the table's configs all the same, having no defaults"
        warnings.warn(f"{reason}, so {self._plain.__name__} takes {taken}", stacklevel=_CALLERS_FRAME)
        return []

    def _has_defaults(self) -> bool:
        required = {one.name for one in self._parameters if one.default is None}
        return self._defaults is not None or all(required.isdisjoint(one.config) for one in self._every)

    def _nearest(self, winners: Sequence[Winner], shape: Mapping[str, Any], dtype: Any) -> Winner:
        """Of the tensor's dtype, if any is. Of those that the key cannot tell apart, the slowest matters most."""
        wanted = {self.parameter_for(name): _as_parameter(value) for name, value in shape.items()}

        def remoteness(winner: Winner) -> tuple[bool, float, float]:
            others = [value for name, value in winner.params.items() if name not in wanted]
            dtypes = [value for value in others if isinstance(value, str) and is_dtype_name(value)]
            is_other_dtype = bool(dtypes) and _as_parameter(dtype) not in dtypes
            return is_other_dtype, distance(wanted, winner.params), -winner.median_us

        return min(winners, key=remoteness)

    def _arguments(self, config: Config, drop_unknown: bool = False) -> Config:
        declared = {one.name: one for one in self._parameters}
        arguments = {}
        for name, value in config.items():
            if name in declared and value is not None and declared[name].kind in ("dtype", "float"):
                value = getattr(sys.modules["torch"], value) if declared[name].kind == "dtype" else float(value)
            if name in self._known or self._takes_others:
                arguments[name] = value
            elif not drop_unknown:
                raise BadInput(
                    f"{self._path} sets {name}, which {self._plain.__name__} does not take. "
                    "Put farm.tuned on the function that has every tuned argument"
                )
        return arguments


def _as_parameter(value: Any) -> Any:
    if is_dtype(value):
        return str(value).removeprefix("torch.")
    return [_as_parameter(one) for one in value] if isinstance(value, tuple) else value


def _card_of(device: Any) -> str:
    """With no tensor to tell, it is the current GPU."""
    torch = sys.modules.get("torch")
    if torch and (device.type == "cuda" if device else torch.cuda.is_available()):
        return torch.cuda.get_device_name(device)
    return device.type if device else CPU
