"""An error as its user needs to see it."""

import re
import traceback


def user_traceback(error: BaseException) -> str:
    """The error on a line, then its traceback from where it leaves farm's own code."""
    frames = error.__traceback__
    own = ("farm.", "farm_workers.", "importlib")
    while frames is not None and str(getattr(frames.tb_frame.f_globals.get("__spec__"), "name", "")).startswith(own):
        frames = frames.tb_next
    headline = f"{type(error).__name__}: {_gist(error)}".removesuffix(": ") + _advice(error)
    if frames is None and not isinstance(error, SyntaxError) and "\n" not in str(error):
        return headline
    return headline + "\n" + "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _gist(error: BaseException) -> str:
    """An error of Triton's compiler begins with a place, and has its reason apart, or in its cause."""
    first_line, cause = next(iter(str(error).strip().splitlines()), ""), error.__cause__
    if not type(error).__module__.startswith("triton.compiler"):
        return first_line
    reason = str(getattr(error, "error_message", None) or "").strip().partition("\n")[0]
    return _gist(cause) if cause and not reason else f"{first_line} {reason}".strip()


def in_one_line(error: BaseException, root: str | None) -> str:
    """With the last place under `root` that it passed through."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}{_advice(error)}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if root and root in frame.filename]
    place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {str(error)[:2000]}{_advice(error)}"


def _advice(error: BaseException) -> str:
    is_utf_16 = isinstance(error, SyntaxError | ValueError) and re.match("source code .*null bytes", str(error))
    return ". If the file is UTF-16, save it as UTF-8" if is_utf_16 else ""
