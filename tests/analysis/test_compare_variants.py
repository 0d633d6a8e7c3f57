"""`farm compare FILE`."""

import json

import pytest

from farm.client.comparing import Gate, compare_files
from farm.errors import ExitCode
from made_up import case, farm, write


@pytest.fixture
def file(tmp_path):
    def make(**times):
        """Each median is known to ±0.3%."""
        rows = [
            case("a", us, variant=name, **({} if isinstance(us, str) else {"samples_us": [us * 0.997, us, us * 1.003]}))
            for name, us in times.items()
        ]
        return write(tmp_path / "a.parquet", rows)

    return make


def test_a_small_slowdown_is_confirmed_between_variants(file):
    made = file(old=100, new=103)
    text = farm("compare", made, "--threshold", "2%", expect=1).stdout
    assert "a (old → new)" in text and "drift 0.5% or 0.1 µs" in text and "Failed: 1 slower" in text
    assert "1 inconclusive" in farm("compare", made, "--threshold", "2%", "--drift", "2%", expect=4).stdout
    assert "Passed: 1 same" in farm("compare", file(old=100, new=100.4), "--threshold", "2%").stdout


def test_each_later_variant_meets_the_first(file):
    made = file(z=100, b=50, c=100, d="crashed")
    records = json.loads(farm("compare", made, "--format", "json", expect=1).stdout)
    found = [(record["base_variant"], record["new_variant"], record["verdict"]) for record in records]
    assert found == [("z", "b", "faster"), ("z", "c", "same"), ("z", "d", "broken")]
    assert "a (b → c)" in farm("compare", made, "--variant", "c,b", expect=1).stdout


def test_it_needs_two_variants_of_one_run(file, tmp_path):
    assert "only the variant 'old'" in farm("compare", file(old=1), expect=2).stderr
    assert "no variants" in farm("compare", write(tmp_path / "b.parquet", [case("a")]), expect=2).stderr
    write(tmp_path / "b.parquet", [case("a", variant="new", run_id="run2")])
    assert "several runs" in farm("compare", tmp_path, expect=2).stderr


def test_variants_are_compared_with_a_smaller_drift_than_files(file):
    assert compare_files(file(old=100, new=103), None, Gate(0.02)).exit_code is ExitCode.CASE_FAILED
    assert compare_files(file(old=100, new=103), None, Gate(0.02, drift=0.02)).exit_code is not ExitCode.CASE_FAILED


def test_the_base_is_known_when_it_lacks_the_first_case_or_the_rows_are_sorted(file, tmp_path):
    assert "a (base → new)" in farm("compare", file(new=150, base=100), expect=1).stdout
    rows = [case("added", variant="later"), case("a", 100, variant="old"), case("a", 150, variant="later")]
    assert "a (old → later)" in farm("compare", write(tmp_path / "b.parquet", rows), expect=1).stdout


@pytest.mark.parametrize(
    ("detail", "code"),
    [
        ("unknown parameter 'k'. Choose from: n", 4),
        ("TypeError: b() missing 1 required positional argument: 'k'", 4),
        ("ModuleNotFoundError: No module named 'built'", 4),
        ("IndexError: list index out of range", 0),
    ],
)
def test_a_base_that_cannot_take_the_matrix_is_not_called_fixed(tmp_path, detail, code):
    rows = [case("a", "error", variant="base", detail=detail), case("a", variant="new")]
    done = farm("compare", write(tmp_path / "a.parquet", rows), expect=code)
    assert ("1 fixed" in done.stdout) == (code == 0)


@pytest.mark.parametrize("timer", ["wall", "gpu"])
def test_a_slowdown_by_the_wall_clock_points_to_drift(tmp_path, timer):
    rows = [case("a", us, variant=name, timer=timer) for name, us in (("old", 100), ("new", 150))]
    text = farm("compare", write(tmp_path / "b.parquet", rows), expect=1).stdout
    assert ("by the wall clock" in text) == (timer == "wall")
