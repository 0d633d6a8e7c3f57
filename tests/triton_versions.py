"""Compiles every family for each card with each release of Triton, and runs the tests of Triton's hooks on the last.

    python tests/triton_versions.py [--versions 3.6.0 3.9.0] [--cards 90 100] [--fit-only] [--no-tests]

It needs no GPU. pip installs each release into a folder of its own. It exits 1 if anything fails.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from offline_compiler import SHARED_MEMORY_BYTES, fits, printed_by

VERSIONS = ["3.6.0", "3.7.1", "3.8.0", "3.9.0"]
MOST_SWIGLU_SPILLS = 16
_AHEAD = "tests/workers/test_compiling_ahead.py"
OF_HOOKS = [  # which CI runs
    "tests/cli/test_commands.py::test_the_small_matrix_checks_every_family",
    "tests/kernels/test_interpreter.py",
    "tests/kernels/test_replaying.py::test_the_driver_gets_the_same_launches_from_a_replay",
    f"{_AHEAD}::test_later_cases_candidates_and_backward_passes_compile_on_other_cores",
    f"{_AHEAD}::test_cases_that_share_one_tuning_compile_only_the_winner_ahead",
]
TESTS = [
    OF_HOOKS[0],
    "tests/search/test_search.py::test_the_example_is_checked_in_the_interpreter",
    _AHEAD,
    "tests/kernels",
]


def installed(version, folder):
    target = folder / f"triton-{version}"
    if not (target / f"triton-{version}.dist-info").exists():
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target]
        subprocess.run([*command, f"triton=={version}"], check=True)
    return str(target)


def problems_of(triton_folder, card, goal):
    """And the number of kernels that compiled."""
    try:
        kernels, problems = printed_by("compile_families.py", str(card), first_on_path=triton_folder, goal=goal), []
    except subprocess.CalledProcessError:
        kernels, problems = [], ["a kernel does not compile"]
    for kernel in kernels:
        name, spills = kernel["name"], kernel["spills_beside_products"]
        if not fits(kernel, card):
            problems.append(f"{name} takes {kernel['shared_bytes']} bytes, {kernel['tensor_memory_columns']} columns")
        if kernel["miscompiled_products"]:
            problems.append(f"{name} has miscompiled products")
        if name.startswith("swiglu") and (spills or 0) > MOST_SWIGLU_SPILLS:
            problems.append(f"{name} has {spills} local loads and stores beside its products")
    return problems, len(kernels)


def tests_pass(triton_folder, tests):
    paths = os.pathsep.join(filter(None, [triton_folder, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pytest", "--quiet", "--ignore-glob=tests/kernels/*_compiling.py", *tests]
    return not subprocess.run(command, cwd=Path(__file__).parents[1], env=os.environ | {"PYTHONPATH": paths}).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--versions", nargs="+", default=VERSIONS, metavar="X.Y.Z")
    parser.add_argument("--cards", nargs="*", type=int, default=[*SHARED_MEMORY_BYTES], choices=[*SHARED_MEMORY_BYTES])
    parser.add_argument("--folder", type=Path, default=platformdirs.user_cache_path("farm-triton-versions"))
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="pairs to compile at once")
    parser.add_argument("--fit-only", action="store_true", help="make machine code for only one launch of each kernel")
    parser.add_argument("--tests", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    folders = {version: installed(version, options.folder.resolve()) for version in options.versions}

    def passes(pair):
        version, card = pair
        problems, count = problems_of(folders[version], card, "fits" if options.fit_only else "optimised")
        success = f"{count} launches {'fit' if options.fit_only else 'compile and fit'}"
        print(f"Triton {version}, sm_{card}: {'; '.join(problems) or success}", flush=True)
        return not problems

    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(passes, [(version, card) for card in options.cards for version in folders]))
    if options.tests:
        outcomes.append(tests_pass(folders[options.versions[-1]], TESTS))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
