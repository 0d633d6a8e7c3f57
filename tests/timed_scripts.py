"""The text of a script that times things, and reading its rows."""

import json
import textwrap

from sites import by_provider

PRELUDE = """
import ctypes, os, sys, time
from pathlib import Path
from triton.testing import Benchmark, do_bench, do_bench_cudagraph, perf_report

HERE = Path(os.environ["TEST_FOLDER"])

def note(name, word):
    with (HERE / name).open("a") as log:
        print(word, file=log)

def wait_for(name):
    while not (HERE / name).exists():
        time.sleep(0.02)
"""


def script(text):
    """It names perf_report only if it has a plot, since that makes farm import it at submit."""
    return (PRELUDE if "perf_report" in text else PRELUDE.replace(", perf_report", "")) + textwrap.dedent(text)


def named(rows):
    return [(row["benchmark"], row["provider"], json.loads(row["params"])) for row in rows]


def statuses(rows):
    return {provider: row["status"] for provider, row in by_provider(rows).items()}
