import json
import sysconfig

import pytest

from farm.library_paths import is_installed, is_standard

STANDARD = sysconfig.get_path("stdlib")


@pytest.mark.parametrize(
    ("path", "installed", "standard"),
    [
        (json.__file__, False, True),
        ("<frozen importlib._bootstrap>", False, True),
        (f"{STANDARD}/site-packages/fla/ops.py", True, False),
        ("/usr/lib/python3/dist-packages", True, False),
        ("/home/user/my-packages/kernel.py", False, False),
        (f"{STANDARD}-kernels/kernel.py", False, False),
    ],
)
def test_a_users_folder_is_not_taken_for_a_library(path, installed, standard):
    assert (is_installed(path), is_standard(path)) == (installed, standard)
