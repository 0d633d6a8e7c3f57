"""Keeps users' text as text in a terminal, in HTML, in Markdown and in a spreadsheet."""

import functools
import re
from html import escape

# Control characters, line separators, marks that reverse the text's direction, and halves of a character.
_OBEYED = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PUNCTUATION = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")  # _ within a word means nothing
_LINK = re.compile(r"[@#]|:(?=//|\w+:)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def plain(value: object) -> str:
    """With nothing in it that a terminal would obey."""
    return _OBEYED.sub(" ", str(value))


@functools.lru_cache(4096)
def html(text: str) -> str:
    """For an element or a quoted attribute, in HTML or SVG."""
    return escape(plain(text))


@functools.lru_cache(4096)
def markdown(text: str) -> str:
    """For the middle of a line. A word joiner keeps a pull request from seeing mentions, links and emoji."""
    escaped = _PUNCTUATION.sub(r"\\\g<0>", plain(text).translate(_ENTITIES))
    return _LINK.sub(r"\g<0>&#8288;", escaped)


def spreadsheet(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running it as a formula."""
    text = plain(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
