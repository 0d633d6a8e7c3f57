"""What the interpreter cannot show: that the sparse kernels compile for real cards, and fit them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from offline_compiler import SHARED_MEMORY_BYTES

HERE = Path(__file__).parent


def test_the_kernels_compile_and_fit():
    paths = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": paths}
    report = json.loads(subprocess.check_output([sys.executable, HERE / "compile_sparse_kernels.py"], env=env))
    hopper, ampere = report["90"], report["86"]
    assert len({kernel["name"] for kernel in hopper + ampere}) == 8
    assert [kernel for kernel in ampere if kernel["shared_bytes"] > SHARED_MEMORY_BYTES[86]] == []
    # Two programs must share a multiprocessor, for one to split its operands while the other multiplies.
    assert [kernel for kernel in hopper if 2 * kernel["shared_bytes"] > SHARED_MEMORY_BYTES[90]] == []
    assert [kernel for kernel in hopper + ampere if kernel["spilled_bytes"] or kernel["miscompiled_products"]] == []
