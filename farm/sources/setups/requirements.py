"""Requirements as text: `NAME==VERSION`, `NAME @ URL` and the like."""

import re

_AFTER_THE_NAME = re.compile(r"[^\w.-].*", re.DOTALL)


def name_of(requirement: str) -> str:
    """In the one spelling that packages are compared by."""
    return re.sub(r"[-_.]+", "-", _AFTER_THE_NAME.sub("", requirement)).lower()


def version_of(installed: str) -> str:
    """A package that was installed from a URL has that in place of a version."""
    return installed[len(name_of(installed)) :].lstrip("=@ ")
