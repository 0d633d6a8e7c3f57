"""What the library raises, and a command reports in words with an exit code."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any


class ExitCode(IntEnum):
    FINE = 0
    CASE_FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    INCONCLUSIVE = 4
    INTERRUPTED = 130


class FarmError(Exception):
    exit_code = ExitCode.BAD_INPUT


class BadInput(FarmError):
    """The user has to change a file, a flag or a name."""


class Unavailable(FarmError):
    """The server or the workers cannot serve; the same request may work later."""

    exit_code = ExitCode.UNAVAILABLE


class TimedOut(Unavailable, TimeoutError):
    """A run did not end in the time that was allowed for waiting. It goes on."""


@contextmanager
def raising_farm_errors() -> Iterator[None]:
    """A file that cannot be used, or text that cannot be encoded, is bad input wherever it is met."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise BadInput(f"{error.object!a:.200} is not valid {error.encoding}") from None
    except OSError as error:
        if error.filename is None:
            raise
        raise BadInput(f"{error.filename}: {error.strerror}") from None


def require(name: str, value: object, kinds: Any, wanted: str) -> None:
    """For an argument of the library."""
    if not isinstance(value, kinds):
        raise BadInput(f"{name} must be {wanted}, not {value!r:.100}")


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that is not among the valid ones, with the nearest that is."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    if not by_folded:
        return f"unknown {kind} {name!r}; there are none"
    typed = str(name).casefold()
    completions = [candidate for candidate in by_folded if candidate.startswith(typed)]
    completions = completions or [candidate for candidate in by_folded if candidate.endswith(f"-{typed}")]
    nearest = completions if len(completions) == 1 else difflib.get_close_matches(typed, by_folded, n=1, cutoff=0.5)
    suggestion = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    choices = list(by_folded.values())
    listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return f"unknown {kind} {name!r}.{suggestion} Choose from: {listed}"
