"""Whose code a file is, going by its path."""

import functools
import sysconfig

SITE_FOLDERS = "site-packages", "dist-packages"
_STANDARD = "<frozen ", sysconfig.get_path("stdlib") + "/"


@functools.lru_cache(256)  # it is asked about each frame of a caller, whenever a file is tested for
def is_installed(path: str) -> bool:
    return any(f"/{name}/" in f"/{path}/" for name in SITE_FOLDERS)


def is_standard(path: str) -> bool:
    """Outside a virtual environment, installed packages lie under the standard library's folder."""
    return path.startswith(_STANDARD) and not is_installed(path)
