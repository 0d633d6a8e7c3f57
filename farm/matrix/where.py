"""The `where` expression: a filter over parameters whose cost is bounded."""

import ast
import itertools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import simpleeval

from farm.api import MODES
from farm.errors import unknown
from farm.matrix.text import Place
from farm.parameters import Parameter

MAX_CHARACTERS = 4000
MAX_DEPTH = 32
MAX_INTEGER_BITS = 1024
MAX_STEPS = 200_000_000  # nodes of the expression, times the cases that it is asked about

_FUNCTIONS = {"min": min, "max": max, "abs": abs, "len": len, "int": int, "log2": math.log2}
_SYNTAX = (
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Subscript, ast.Attribute),
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Set),
)
_PARAMS = "params."


def _bounded(function: Callable[[Any, Any], Any], bits: Callable[[int, int], int]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            if bits(left, right) > MAX_INTEGER_BITS:
                raise ValueError(f"it is too costly: a number would have over {MAX_INTEGER_BITS} bits")
        elif not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise TypeError(f"arithmetic needs numbers, not {left!r} and {right!r}")
        return function(left, right)

    return apply


_OPERATORS = simpleeval.DEFAULT_OPERATORS | {
    ast.Mult: _bounded(operator.mul, lambda a, b: a.bit_length() + b.bit_length()),
    ast.Pow: _bounded(operator.pow, lambda a, b: (a.bit_length() - 1) * b),
    ast.LShift: _bounded(operator.lshift, lambda a, b: a.bit_length() + b),
    ast.Mod: _bounded(operator.mod, lambda a, b: 0),
}


class Where:
    def __init__(self, text: str, place: Place) -> None:
        self.text = " ".join(text.splitlines())
        self._place = place
        tree = self._parse()
        self._size = self._measure(tree, depth=1)
        # Arithmetic on constants is tried at once, so that 9 ** 9 ** 9 is refused before any import.
        for node in ast.walk(tree):
            if isinstance(node, ast.BinOp) and not any(isinstance(part, ast.Name) for part in ast.walk(node)):
                Filter(node, False, place)({})

    def require_affordable(self, evaluations: int) -> None:
        if self._size * evaluations > MAX_STEPS:
            raise self._place.error(
                f"it is too costly: {self._size} terms for each of {evaluations:,} cases, "
                f"and the limit is {MAX_STEPS:,} in all. Shorten it or the axes."
            )

    def bind(
        self, parameters: Mapping[str, Parameter], providers: Sequence[str], tuned: Collection[str] = ()
    ) -> "Filter":
        """`tuned` are those of the parameters that only some cases have."""
        binder = _Binder(parameters, providers)
        with self._place.blamed():
            tree = binder.visit(self._parse())
        used = [name for name in tuned if any(getattr(node, "id", "") == _PARAMS + name for node in ast.walk(tree))]
        return Filter(tree, binder.sees_case or bool(used), self._place, used)

    def _parse(self) -> ast.expr:
        if len(self.text) > MAX_CHARACTERS:
            raise self._place.error(f"it is too long: the limit is {MAX_CHARACTERS} characters")
        try:
            return ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise self._place.error(
                f"cannot read it: {getattr(error, 'msg', error)}. It is Python: compare with ==, join with and, or, not"
            ) from None
        except (RecursionError, MemoryError):
            raise self._too_deep() from None

    def _measure(self, node: ast.expr, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise self._too_deep()
        if not isinstance(node, _SYNTAX) or getattr(node, "keywords", None):
            raise self._place.error("it takes only names, values, lists, operators and " + ", ".join(_FUNCTIONS))
        children = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
        return 1 + sum(self._measure(child, depth + 1) for child in children)

    def _too_deep(self) -> Exception:
        return self._place.error(f"it is too deep: the limit is {MAX_DEPTH} levels")


class Filter:
    """A `where` whose names have been checked."""

    def __init__(self, tree: ast.expr, sees_case: bool, place: Place, tuned: Collection[str] = ()) -> None:
        self.sees_case = sees_case  # whether it uses `provider`, `mode` or a tuning key
        self._optional = {_PARAMS + name for name in tuned}
        self._tree = tree
        self._place = place
        self._evaluator = simpleeval.EvalWithCompoundTypes(operators=_OPERATORS, functions=dict(_FUNCTIONS))

    def __call__(self, params: dict[str, Any], provider: str = "", mode: str = "") -> bool:
        """A term with a tuning key that `params` lacks is unknown, and only what is surely false drops a case."""
        self._evaluator.names = {_PARAMS + name: value for name, value in params.items()}
        self._evaluator.names |= {"provider": provider, "mode": mode}
        try:
            return self._truth(self._tree) is not False
        except (ArithmeticError, LookupError, TypeError, ValueError, simpleeval.InvalidExpression) as error:
            point = ", ".join(f"{name}={value}" for name, value in params.items())
            raise self._place.error(f"{error} (at {point})" if point else str(error)) from None

    def _truth(self, node: ast.expr) -> bool | None:
        if self._optional:
            if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
                return None if (inner := self._truth(node.operand)) is None else not inner
            if isinstance(node, ast.BoolOp):
                deciding, is_known = isinstance(node.op, ast.Or), True
                for value in map(self._truth, node.values):
                    if value is deciding:
                        return deciding
                    is_known &= value is not None
                return not deciding if is_known else None
        try:
            return bool(self._evaluator.eval("", node))
        except simpleeval.NameNotDefined as error:
            if error.name in self._optional:
                return None
            raise


class _Binder(ast.NodeTransformer):
    """Checks names, and spells the values that a dtype is compared with as its axis does."""

    def __init__(self, parameters: Mapping[str, Parameter], providers: Sequence[str]) -> None:
        self.sees_case = False
        self._parameters = parameters
        self._choices = {"provider": providers, "mode": MODES}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in ("provider", "mode"):
            self.sees_case = True
            return node
        if node.id in ("true", "false") and node.id not in self._parameters:
            return ast.Constant(node.id == "true")
        return self._parameter(node.id, also=("provider", "mode"))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        match node.value:
            case ast.Name("params"):
                return self._parameter(node.attr)
            case ast.Name("torch"):
                return ast.Constant(f"torch.{node.attr}")
        raise ValueError(f"cannot use {ast.unparse(node)}: a dot may follow only params and torch")

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if ast.unparse(node.func) not in _FUNCTIONS:
            raise ValueError(unknown("function", ast.unparse(node.func), _FUNCTIONS))
        node.args = [self.visit(argument) for argument in node.args]
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        if isinstance(node.ops[0], ast.In | ast.NotIn) and isinstance(node.left, ast.Constant):
            return node  # it looks for a part of a name
        values = [item for side in sides for item in getattr(side, "elts", [side]) if isinstance(item, ast.Constant)]
        for name, value in itertools.product((side.id for side in sides if isinstance(side, ast.Name)), values):
            if name in self._choices:
                if value.value not in self._choices[name]:
                    raise ValueError(unknown(name, value.value, self._choices[name]))
            elif (parameter := self._parameters[name.removeprefix(_PARAMS)]).kind == "dtype":
                value.value = parameter.normalise(value.value)
        return node

    def _parameter(self, name: str, also: tuple[str, ...] = ()) -> ast.Name:
        if name not in self._parameters:
            raise ValueError(unknown("axis", name, [*self._parameters, *also]))
        return ast.Name(_PARAMS + name)
