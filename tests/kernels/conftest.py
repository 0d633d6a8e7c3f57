import pytest
import triton

from quick_types import remember_types


@pytest.fixture(autouse=True)
def quick_interpreter(monkeypatch):
    if triton.knobs.runtime.interpret:
        remember_types(monkeypatch)
