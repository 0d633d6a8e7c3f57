"""Compiles every family for the card that its argument names, and prints what each launch takes."""

import io
import json
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path


def printed_by(family):
    with redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(Path(__file__).with_name(f"compile_{family}.py")))
    return json.loads(printed.getvalue())


print(json.dumps([*printed_by("layers"), *printed_by("sparse")[sys.argv[1]], *printed_by("einsum").values()]))
