"""The failures that a command reports in words, each with its exit code."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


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


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that is not among the valid ones, with the nearest that is."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    if not by_folded:
        return f"unknown {kind} {name!r}; there are none"
    typed = str(name).casefold()
    completions = [candidate for candidate in by_folded if candidate.startswith(typed)]
    nearest = completions if len(completions) == 1 else difflib.get_close_matches(typed, by_folded, n=1, cutoff=0.5)
    suggestion = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    choices = list(by_folded.values())
    listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return f"unknown {kind} {name!r}.{suggestion} Choose from: {listed}"
