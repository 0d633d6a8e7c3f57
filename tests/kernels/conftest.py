import pytest
import triton

from farm_kernels.interpreting import corrected_interpreter
from farm_kernels.replaying import forget_replays
from quick_types import remember_types


@pytest.fixture(autouse=True)
def quick_interpreter(monkeypatch):
    if triton.knobs.runtime.interpret:
        remember_types(monkeypatch)


@pytest.fixture(autouse=True)
def no_earlier_replays():
    """Tests change cards and configs, which are in no signature."""
    forget_replays()


@pytest.fixture
def direct_launches():
    """For tests that bypass a family's launcher, which would correct the interpreter's faults."""
    with corrected_interpreter():
        yield
