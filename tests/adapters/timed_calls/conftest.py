import shutil

import pytest

import farm
from sites import BENCHMARKS


@pytest.fixture
def site(running_site, monkeypatch):
    for name in ("FARM_HOME", "PATH", "TEST_FOLDER"):
        monkeypatch.setenv(name, running_site.env[name])
    monkeypatch.delenv("FARM_URL", raising=False)
    monkeypatch.chdir(running_site.folder)
    shutil.copytree(BENCHMARKS / "scripts", "cases", dirs_exist_ok=True)
    return running_site


@pytest.fixture
def client(site):
    with farm.Client() as client:
        yield client
