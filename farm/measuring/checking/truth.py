"""What the reference does on one draw of the inputs, and the verdict on a provider's outcome."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch

from farm.api import Compare
from farm.measuring.checking import expected, storages, trees
from farm.measuring.checking.codes import Codes
from farm.measuring.checking.expected import Expected, Precision
from farm.measuring.checking.floats import Floats
from farm.measuring.checking.mismatch import Mismatch
from farm.measuring.checking.outcome import Outcome
from farm.measuring.protocol import Failure
from farm.measuring.tracebacks import user_traceback

_CODES_PER_SCALE = 8  # at least


class Truth:
    def __init__(
        self, own: Outcome, finer: Outcome | None, precision: Precision, compare: Compare | None = None
    ) -> None:
        """`own` is the reference in the case's dtypes, and `finer` the reference on finer inputs."""
        finer_parts, by_identity = finer.parts() if finer else {}, {}
        befores = {id(own.inputs[place]): before for place, before in own.before.items()}
        self.parts: dict[str, Expected] = {}
        for place, part in own.parts().items():
            if id(part) not in by_identity:  # an operator that works in place returns its input
                by_identity[id(part)] = Expected(part, finer_parts.get(place), precision, befores.get(id(part)))
            self.parts[place] = by_identity[id(part)]
        self.changed_inputs = list(own.inputs)
        self.added_inputs: list[str] = []  # those of them where no tensor stood before
        self._returned = list(own.returned())
        self._returns_none = own.output is None
        self._compare, self._for_compare = compare, (_compared(own, self.changed_inputs) if compare else None)
        self._compared_parts = set(self._returned) if compare else set()
        if compare:
            returned = {id(self.parts[place]) for place in self._returned}
            inputs = (f"input{place}" for place in own.inputs)
            self._compared_parts |= {one for one in inputs if own.output is None or id(self.parts[one]) in returned}
        floats = [one for one in own.parts().values() if isinstance(one, torch.Tensor) and one.numel()]
        rules = [one.rule for one in self.parts.values() if isinstance(one.rule, Floats)]
        self.is_all_nan = bool(floats) and all(rule.may_be_all_nan for rule in rules) and all(map(_is_all_nan, floats))
        sizes = [one.shape.numel() for one in self.parts.values() if isinstance(one.rule, Codes)]
        self._most_codes = max(sizes, default=0)

    def tensors(self) -> list[torch.Tensor]:
        return trees.tensors((self.parts, self._for_compare))

    def constant_parts(self, other: "Truth", tolerance: float | None) -> set[str]:
        """Those in which the other's answer would pass for this one's."""
        return {
            place
            for place, one in self.parts.items()
            if place in other.parts and one.admits(other.parts[place], tolerance)
        }

    def compare_accepts(self, other: "Truth", inputs: Callable[[], Iterable[Any]]) -> bool:
        """The other's answer, for this one's."""
        if self._compare is None:
            return False
        try:
            _ask(self._compare, trees.copies(other._for_compare), trees.copies(self._for_compare), inputs)
        except Exception:
            return False
        return True

    def leave_out(self, changed_input: str) -> None:
        if changed_input in self.changed_inputs:
            self.changed_inputs.remove(changed_input)
            del self.parts[f"input{changed_input}"]

    def judge(
        self, outcome: Outcome, tolerance: float | None = None, inputs: Callable[[], Iterable[Any]] = tuple
    ) -> float | None:
        """Returns the largest relative error of the outcome's parts, or raises a `wrong` failure.

        `inputs` gives the inputs as they were before the call.
        """
        if outcome.has_forward and self._compare:
            _ask(self._compare, _compared(outcome, self.changed_inputs), trees.copies(self._for_compare), inputs)
        elif outcome.has_forward and set(outcome.returned()) != set(self._returned):
            mine, theirs = (", ".join(places) or "nothing" for places in (outcome.returned(), self._returned))
            theirs = "None" if self._returns_none else theirs
            raise Failure("wrong", f"it returns {mine}, and the reference {theirs}")
        parts, found = outcome.parts(), []
        for place in self.parts:
            if place in self._compared_parts or not (outcome.has_forward or place.startswith("gradient")):
                continue
            try:
                found.append(self._judge_part(place, parts, tolerance))
            except Mismatch as mismatch:
                name = f"{place}, which the reference changes," if place.startswith("input") else place
                raise Failure("wrong", mismatch.describe(name), rel_error=mismatch.rel_error) from None
        return max(found, default=None)

    def _judge_part(self, place: str, parts: dict[str, Any], tolerance: float | None) -> float:
        part, wanted = parts.get(place), self.parts[place]
        if place.startswith("gradient") and (part is None) != (wanted.rule is None):
            other = wanted.rule.truth if wanted.rule else part
            if other is not None and not other.to_dense().any():  # None is autograd's way to say zero
                return 0.0
        if place not in parts:
            raise Mismatch("is missing")
        others = (expected.rescaled_blocks(wanted, one, parts.get(name)) for name, one in self.parts.items())
        rescaled = next((one for one in others if one is not None), None) if isinstance(wanted.rule, Codes) else None
        error = wanted.judge(part, tolerance, rescaled)
        if tolerance is None and isinstance(part, torch.Tensor) and self._is_scale(place):
            expected.judge_bias(wanted, part)
        return error

    def _is_scale(self, place: str) -> bool:
        part = self.parts[place]
        may_be = bool(self._most_codes) and isinstance(part.rule, Floats) and not place.startswith("gradient")
        return may_be and self._most_codes >= _CODES_PER_SCALE * part.shape.numel()


def _compared(outcome: Outcome, changed_inputs: list[str]) -> Any:
    """The return value. If there is none, the input that the reference changes, or a tuple of several."""
    if outcome.output is not None or not changed_inputs:
        return outcome.output
    changed = tuple(outcome.inputs.get(place) for place in changed_inputs)
    return changed[0] if len(changed) == 1 else changed


def _ask(compare: Compare, actual: Any, wanted: Any, inputs: Callable[[], Iterable[Any]]) -> None:
    try:
        with torch.no_grad():
            verdict: Any = compare(actual, wanted, *(inputs() if _takes_inputs(compare) else ()))
    except AssertionError as error:
        raise Failure("wrong", f"compare rejects it: {error}".removesuffix(": ")) from None
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise Failure("error", f"compare failed: {user_traceback(error)}") from None
    verdict = verdict.item() if getattr(verdict, "shape", None) == () else verdict
    if not isinstance(verdict, bool | None):
        raise Failure("error", f"compare must return True, False or None, not a {type(verdict).__name__}")
    if verdict is False:
        raise Failure("wrong", "compare rejects it")


def _takes_inputs(compare: Compare) -> bool:
    """Not `torch.testing.assert_close`, nor `torch.allclose`, whose further arguments are its tolerances."""
    try:
        parameters = list(inspect.signature(compare).parameters.values())[:3]
    except ValueError:  # one of torch's own functions has no signature
        return False
    if any(one.kind == one.VAR_POSITIONAL for one in parameters):
        return True
    return any(one.kind <= one.POSITIONAL_OR_KEYWORD and one.default is one.empty for one in parameters[2:])


def _is_all_nan(tensor: torch.Tensor) -> bool:
    if not (storages.is_plain(tensor) and tensor.is_floating_point() and tensor.itemsize > 1):
        return False
    return bool(tensor.isnan().all())
