"""Which files count as scripts, and what travels with them. None is run."""

import shutil
import sys

import pytest

from farm.sources.bundle import contents_of
from farm.sources.script_files import freeze_scripts
from made_up import farm
from sites import BENCHMARKS

TIMES = "from triton.testing import do_bench\nopen('ran', 'w')\ndo_bench(int)\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text=TIMES):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


def test_a_dry_run_lists_a_folders_scripts_and_runs_none(write, tmp_path):
    write("suite/plain.py", f"open({str(tmp_path / 'ran')!r}, 'w')\n{TIMES}")
    write("suite/deep/through.py", "import helper\nif __name__ == '__main__':\n    helper.measure()")
    write("suite/deep/helper.py", "import triton\ndef measure():\n    triton.testing.do_bench(int)")
    write("suite/timers.py", "from torch.utils import benchmark\nprint(benchmark.Timer('1').timeit(1))")
    write("suite/draws.py", "import threading\nprint(threading.Timer)")
    write("suite/test_plain.py")
    done = farm("run", "suite", "--dry-run")
    listed = [line.removeprefix(f"  {tmp_path}/suite/") for line in done.stdout.splitlines()[1:]]
    assert listed == ["deep/through.py", "plain.py", "timers.py"] and done.stdout.startswith("3 scripts")
    assert "--timed-by): draws.py." in done.stderr and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["own_timer.py"], "--timed-by MODULE:FUNCTION"),
        (["own_timer.py", "--timed-by", "time_it"], "write MODULE:FUNCTION"),
        (["plain_loop.py", "--set", "m=1"], "its own arguments, after --"),
        (["plain_loop.py", "--timeout", "0"], "above 0"),
        (["plain_loop.py", "with_timers.py"], "unexpected extra argument"),
        (["layernorm", "--", "--dtype", "bf16"], "are for scripts"),
    ],
)
def test_what_cannot_work_is_refused(write, arguments, message):
    shutil.copytree(BENCHMARKS / "scripts", ".", dirs_exist_ok=True)
    assert message in farm("run", "--dry-run", *arguments, expect=2).stderr


def test_a_script_in_a_package_takes_it_along_unless_python_would_import_an_installed_copy(
    write, tmp_path, monkeypatch
):
    for name in ("some_library/__init__.py", "some_library/benchmarks/__init__.py", "some_library/benchmarks/utils.py"):
        write(name, "")
    script = write("some_library/benchmarks/bench.py", f"import some_library, utils\n{TIMES}")

    def frozen():
        return set(contents_of(freeze_scripts([script], tmp_path, [], [], [])[0].bundle))

    assert {"some_library/__init__.py", "some_library/benchmarks/utils.py"} < frozen()
    write("site-packages/some_library/__init__.py", "")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site-packages"), *sys.path])
    assert frozen() == {"bench.py", "utils.py"}


def test_files_and_small_folders_that_the_arguments_name_travel(write, tmp_path):
    script = write("bench.py")
    for name in ("shapes.json", "configs/a.json", "results/small.csv", "unnamed.json"):
        write(name, "{}")
    write("results/large.csv", "0" * 2**24)
    arguments = ["--shapes=shapes.json", "configs", "--out", "results", "."]
    (code,) = freeze_scripts([script], tmp_path, arguments, [], [])
    assert set(contents_of(code.bundle)) == {"bench.py", "shapes.json", "configs/a.json"}


def test_a_file_travels_whose_path_is_put_together(write, tmp_path):
    text = "ROOT / 'src' / 'ops' / 'one.py', os.path.join(HERE, '..', 'data', 'shapes.json'), ' '.join('src', WORD)"
    script = write("bench/bench.py", f"{TIMES}\n{text}")
    for name in ("src/ops/one.py", "src/ops/other.py", "data/shapes.json"):
        write(name, "{}")
    (code,) = freeze_scripts([script], tmp_path / "bench", [], [], [])
    assert set(contents_of(code.bundle)) == {"bench/bench.py", "src/ops/one.py", "data/shapes.json"}


@pytest.mark.parametrize(
    ("text", "travelling"),
    [
        ("HERE / f'tuned_{card}.json'", ["tuned_a.json"]),
        ("f'{HERE}/tuned_{card}{mode}.json'", ["tuned_a.json"]),
        ("'tuned_' + card + '.json'", ["tuned_a.json"]),
        ("'tuned_%s.json' % card, '{}_b.json'.format(name)", ["tuned_a.json", "other_b.json"]),
        ("os.path.join(HERE, 'configs', f'{card}.json')", ["configs/a.json"]),
        ("f'{name}.json', f'{a}_{b}.json', f'tuned{rest}', f'{a}/{b}', '*'", []),
    ],
)
def test_files_travel_whose_names_are_computed_in_part(write, tmp_path, text, travelling):
    script = write("bench.py", f"{TIMES}\n{text}")
    for name in ("tuned_a.json", "other_b.json", "configs/a.json", "credentials.json"):
        write(name, "{}")
    (code,) = freeze_scripts([script], tmp_path, [], [], [])
    assert set(contents_of(code.bundle)) == {"bench.py", *travelling}
