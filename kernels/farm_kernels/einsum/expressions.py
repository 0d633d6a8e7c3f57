"""Integer arithmetic, as Triton text. An operand is a name or is in parentheses, and is never negative."""

from collections.abc import Iterable


def total(terms: Iterable[str]) -> str:
    return " + ".join(terms) or "0"


def scaled(number: str, factor: int) -> str:
    return number if factor == 1 else f"{number} * {factor:d}"


def vector_digit(number: str, below: int, base: int, whole: int) -> str:
    """number // below % base, for a number under `whole`, in the form from which Triton can tell what is contiguous."""
    divided = number if below == 1 else f"{number} // {below:d}"
    return divided if below * base >= whole else f"{divided} % {base:d}"


def scalar_digit(number: str, below: int, base: int, whole: int) -> str:
    """The same in few instructions, for loops. Left to the compiler, a tap's digits hold up the tensor cores."""
    if base == 1:
        return "0"
    if below * base >= whole:
        return _quotient(number, below, whole)
    return f"({_quotient(number, below, whole)} - {_quotient(number, below * base, whole)} * {base:d})"


def _quotient(number: str, divisor: int, whole: int) -> str:
    if divisor == 1:
        return number
    for shift in range(31):
        factor = -(-(1 << shift) // divisor)
        is_exact = (factor * divisor - (1 << shift)) * (whole - 1) < 1 << shift
        if is_exact and factor * (whole - 1) < 2**31:
            return f"({scaled(number, factor)} >> {shift:d})"
    return f"({number} // {divisor:d})"
