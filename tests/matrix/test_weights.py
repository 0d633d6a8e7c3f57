import pytest

from farm.errors import BadInput
from farm.matrix.planning import plan_run
from farm.matrix.request import Request
from farm.sources.describe import Describer

BENCHMARK = """
import farm

@farm.benchmark
def op(n: int): pass

@farm.benchmark
def decay(n: int, weight: float = 0.0): pass

@farm.benchmark
def anything(**given): pass

for one in (op, decay, anything):
    one.reference("a")(print)
    one.provider("b")(lambda k=1: None)
"""


def table(benchmark, *lines):
    return "\n".join(["[[bench]]", f'benchmark = "k.py:{benchmark}"', *lines, ""])


def test_a_weight_is_a_column_and_no_part_of_the_case(site):
    site.write("k.py", BENCHMARK)
    tables = (
        table("op", 'weight = "calls"', 'axes = { "n,calls" = [[1, 24], [2, 0.5]] }', "include = { n = 3 }"),
        table("op", "weight = 7", "include = [{ n = 4, weight = 2 }, { n = 5 }]", "tune.b = { k = [1, 2] }"),
        table("op", "axes = { n = 6 }"),
        table("decay", "weight = 3", "axes = { n = 7, weight = 0.1 }"),
        table("anything", "axes = { n = 8, weight = 5 }"),
    )
    rows = site.collect(site.submit("".join(tables)), "--no-wait")
    assert {(row["param_n"], row["weight"], row["param_weight"]) for row in rows} == {
        *((n, weight, None) for n, weight in enumerate((24, 0.5, 1, 2, 7, None), 1)),
        (7, 3, 0.1),
        (8, None, 5),
    }
    plain = site.collect(site.submit(table("op", "axes = { n = [1, 2, 3] }")), "--no-wait")
    assert [row["case_id"] for row in plain] == [row["case_id"] for row in rows[:6]]


def test_weights_that_make_no_sense_are_refused(tmp_path):
    (tmp_path / "k.py").write_text(BENCHMARK)
    describer = Describer()
    for lines, words in (
        (["weight = -1", "axes = { n = 1 }"], "must be a number from 0 up"),
        (["axes = { n = 1, weight = 'many' }"], "weight must be a number from 0 up to 1e100, not 'many'"),
        (["weight = 'n'", "axes = { n = 1 }"], "n is a part of the case"),
        (["weight = 'calls'", "axes = { n = 1 }"], "is named 'calls'"),
        (["axes = { n = 1, weight = [2, 3] }"], "the point n=1 has the weights 2 and 3"),
    ):
        (tmp_path / "m.toml").write_text(table("op", *lines))
        with pytest.raises(BadInput, match=words):
            plan_run(Request(tmp_path / "m.toml", []), print, describer=describer)
    describer.close()
