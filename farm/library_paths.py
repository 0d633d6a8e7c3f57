"""Whose code a file is, going by its path."""

import sysconfig

SITE_FOLDERS = "site-packages", "dist-packages"
_STANDARD = "<frozen ", sysconfig.get_path("stdlib") + "/"


def is_installed(path: str) -> bool:
    return any(f"/{name}/" in f"/{path}/" for name in SITE_FOLDERS)


def is_standard(path: str) -> bool:
    """Outside a virtual environment, installed packages lie under the standard library's folder."""
    return path.startswith(_STANDARD) and not is_installed(path)
