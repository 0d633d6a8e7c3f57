"""What the interpreter cannot show: that the kernels compile for real cards, and fit them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from offline_compiler import SHARED_MEMORY_BYTES

HERE = Path(__file__).parent


@pytest.mark.timeout(600)
@pytest.mark.parametrize("capability", [86, 90])
def test_every_kernel_compiles_and_fits_in_shared_memory(capability):
    paths = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": paths}
    printed = subprocess.check_output([sys.executable, HERE / "compile_every_kernel.py", str(capability)], env=env)
    kernels = json.loads(printed)
    assert len({kernel["name"] for kernel in kernels}) == 17
    assert [kernel for kernel in kernels if kernel["shared_bytes"] > SHARED_MEMORY_BYTES[capability]] == []
    assert [kernel for kernel in kernels if kernel["miscompiled_products"]] == []
    # SwiGLU's tiles are sized to leave no register spare, and a spill in its loop costs more than fusing gains.
    assert [one for one in kernels if one["name"].startswith("swiglu") and one["spills_beside_products"]] == []
