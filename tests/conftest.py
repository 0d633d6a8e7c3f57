import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import farm
from farm.measuring.compat.interpreter_hooks import quicken_interpreter

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"
    quicken_interpreter(ExitStack())

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

_SHARES_BUILDS = "test_linear_attention_cuda"  # g++ builds each form of a kernel once in a process


def _order(item):
    """Long tests come first, and those that mostly wait, so that no core is idle at the end."""
    stem = item.path.stem
    is_long = stem in ("test_faults", "test_newest_triton", _SHARES_BUILDS) or stem.endswith("_compiling")
    return not is_long, "module_site" not in item.fixturenames, "site" not in item.fixturenames


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=_order)
    for item in items:
        # Tests that share a fixture's worker or a build, or need a card to themselves, run in one process.
        if item.get_closest_marker("gpu") or "module_site" in item.fixturenames or item.path.stem == _SHARES_BUILDS:
            item.add_marker(pytest.mark.xdist_group("gpu" if item.get_closest_marker("gpu") else item.path.stem))
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session")
def redis_program():
    """Installed the way farm installs it, once, if there is none on PATH."""
    from farm.server.program import find_or_install

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FARM_HOME", str(Path(__file__).parent.parent / ".venv" / "farm"))
        return find_or_install(print)


def _site(redis_program):
    from sites import Site

    folder = Path(tempfile.mkdtemp(prefix="farm-test-"))
    site = Site(folder, redis_program)
    yield site
    site.close()
    shutil.rmtree(folder)


@pytest.fixture
def site(redis_program):
    """A user with a working folder and a FARM_HOME of their own."""
    yield from _site(redis_program)


@pytest.fixture(scope="module")
def module_site(redis_program):
    """The same, shared by a module's tests."""
    yield from _site(redis_program)


@pytest.fixture(scope="module")
def running_site(module_site):
    """With one CPU worker."""
    module_site.call("workers", "start", "--cpus", "1")
    return module_site


@pytest.fixture
def client(running_site, monkeypatch):
    monkeypatch.setenv("FARM_HOME", str(running_site.home))
    monkeypatch.delenv("FARM_URL", raising=False)
    monkeypatch.chdir(running_site.folder)
    with farm.Client() as client:
        yield client
