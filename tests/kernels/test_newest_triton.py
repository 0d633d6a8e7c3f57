"""What depends on Triton's private names, on its newest release."""

from pathlib import Path

import pytest

import triton_versions


@pytest.mark.timeout(600)
def test_the_hooks_and_the_interpreter_work_on_the_newest_triton():
    folder = triton_versions.installed(triton_versions.VERSIONS[-1], Path(__file__).parents[2] / ".venv" / "tritons")
    assert triton_versions.tests_pass(folder, triton_versions.OF_HOOKS)
