"""The environment of a fork server: the worker's own, or a variant's."""

import hashlib
import importlib.util
import os
from contextlib import suppress
from pathlib import Path

from farm.adapters.extensions import VARIANT_ENVIRONMENT
from farm.host.gpus import Gpu
from farm.host.home import folder
from farm.host.secrets import environment_for_users_code
from farm.records import Variant
from farm.sources.setups.prepared import Prepared

_PACKAGES = ("farm", "farm_workers", "farm_kernels")
_OF_ITS_INTERPRETER = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")
_HUGE_PAGES = "glibc.malloc.hugetlb=1"  # spares compilers most of their page faults; the user's own value wins


def environment_for(gpu: Gpu | None, variant: Variant | None, prepared: Prepared | None = None) -> dict[str, str]:
    python = variant and variant.python
    left_out = _OF_ITS_INTERPRETER if python else ()
    environment = {name: value for name, value in environment_for_users_code().items() if name not in left_out}
    if python and "/" in python:  # as activating it would, for ninja and the like
        environment["PATH"] = os.pathsep.join([str(Path(python).parent), environment.get("PATH", os.defpath)])
    if gpu is None:  # threads that spin after their turn would slow the next process, on a busy host many times over
        environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    else:
        environment["GLIBC_TUNABLES"] = ":".join(filter(None, [_HUGE_PAGES, environment.get("GLIBC_TUNABLES")]))
    if variant and variant.env:
        environment |= dict(variant.env) | {VARIANT_ENVIRONMENT: repr(variant.env)}
    if prepared:
        environment = prepared.variables(environment)
    if python or (variant and "PYTHONPATH" in dict(variant.env)):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [_own_code(), environment.get("PYTHONPATH")]))
    return environment | {
        "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "",
        "TRITON_INTERPRET": "0" if gpu else "1",
        "PYTHONUNBUFFERED": "1",
    }


def _own_code() -> str:
    """A folder with farm's packages and no others, since those beside them are built for this interpreter."""
    specs = filter(None, map(importlib.util.find_spec, _PACKAGES))
    packages = [Path(spec.origin).parent for spec in specs if spec.origin]
    links = folder("runtimes") / hashlib.sha256(repr(packages).encode()).hexdigest()[:16]
    links.mkdir(exist_ok=True)
    for package in packages:
        with suppress(FileExistsError):
            (links / package.name).symlink_to(package)
    return str(links)
