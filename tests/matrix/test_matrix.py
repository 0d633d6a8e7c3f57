import itertools
import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.errors import BadInput, unknown
from farm.matrix import planning
from farm.matrix.overrides import parse_override
from farm.matrix.plan import Plan
from farm.matrix.request import Request
from farm.records import Case, Measure, Source, Suite, case_id
from farm.sources.builtins import builtin_benchmarks, builtin_matrices, family_matrices
from farm.sources.describe import Describer

DESCRIBER = Describer()
BENCHMARK = """
from __future__ import annotations
import farm

@farm.benchmark
def op(rows: int, cols: int = 8, dtype: torch.dtype = None, p: float = 0.0, flag: bool = False, mode="x", shape=()):
    pass

op.reference("torch")(print)
op.provider("triton")(print)

@farm.benchmark
def other(rows: int):
    pass

other.reference("torch")(print)
other.provider("cuda")(print)
"""
CLEAN = """name = "café"
[[bench]]
benchmark = "k.py:op"
modes = ["fwd"]
[bench.axes]
dtype = ["float16"]
rows = [1, 2]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrix")
    (folder / "k.py").write_text(BENCHMARK)
    yield folder
    DESCRIBER.close()


def plan(folder, text, *settings, notices=None):
    (folder / "m.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return planning.plan_run(
        Request(folder / "m.toml", list(map(parse_override, settings))),
        [].append if notices is None else notices.append,
        describer=DESCRIBER,
    )


def table(body):
    return f'[[bench]]\nbenchmark = "k.py:op"\n{body}\n'


def cases(planned):
    found = [(json.loads(group.params), case.provider, case.mode) for group in planned.groups() for case in group.cases]
    assert len(found) == planned.cases
    return found


def values(folder, body, *settings):
    return [tuple(json.loads(one.params).values()) for one in plan(folder, table(body), *settings).groups()]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1251", "shift_jis"])
@pytest.mark.parametrize("name", ["ascii", "§"])
def test_another_encoding_is_refused_unless_it_spells_the_text_alike(folder, encoding, name):
    text = CLEAN.replace("café", name)
    if text.encode(encoding) == text.encode():
        assert plan(folder, text.encode(encoding)).name == name
    else:
        with pytest.raises(BadInput, match="save it as UTF-8"):
            plan(folder, text.encode(encoding))


def test_line_ends_that_toml_does_not_allow_are_named(folder):
    with pytest.raises(BadInput, match="Unix or Windows line ends"):
        plan(folder, CLEAN.replace("\n", "\r"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        *(CLEAN.replace('["float16"]', dtype) for dtype in ('"FP16"', '["half", "fp16"]', '"torch.float16"')),
        CLEAN.replace('["fwd"]', '"FWD"'),
        CLEAN.replace("[1, 2]", "[1, 2.0, 1]"),
        CLEAN.replace("[[bench]]", "[bench]"),
        CLEAN.replace("k.py", ".\\\\k.py"),
    ],
)
def test_other_spellings_give_the_same_run(folder, text):
    clean, other = plan(folder, CLEAN), plan(folder, text)
    assert (other.name, other.suites, cases(other)) == ("café", clean.suites, cases(clean))
    assert clean.cases == 4


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ("rows = { start = 128, stop = 1024, factor = 2 }", [(128,), (256,), (512,), (1024,)]),
        ("rows = { start = 1, stop = 1000, factor = 10 }", [(1,), (10,), (100,), (1000,)]),
        ("rows = { start = 8, stop = 2, factor = 0.5 }", [(8,), (4,), (2,)]),
        ("rows = { start = 1, stop = 3, factor = 1.2 }", [(1,), (2,), (3,)]),
        ("rows = { start = 1, stop = 8, step = 3 }", [(1,), (4,), (7,)]),
        ("rows = { start = 2, stop = 0, step = -2 }", [(2,), (0,)]),
        ("rows = 1\np = { start = 0, stop = 0.3, step = 0.1 }", [(0, 1), (0.1, 1), (0.2, 1), (0.3, 1)]),
        ('"cols, rows" = [[1, 2], [3, 4]]', [(1, 2), (3, 4)]),
        ('"cols,rows" = [1, 2]', [(1, 2)]),
        ("rows = 1e3\np = -inf", [("-inf", 1000)]),
        ('dtype = ["none", "BF16"]\nrows = 1', [(None, 1), ("bfloat16", 1)]),
        ("rows = 1\nshape = [[2, 3], [4]]", [(1, [2, 3]), (1, [4])]),
    ],
)
def test_axes(folder, axes, expected):
    assert values(folder, f"[bench.axes]\n{axes}") == expected


@given(
    rows=st.lists(st.integers(0, 5), min_size=1, max_size=5),
    cols=st.lists(st.integers(0, 5), min_size=1, max_size=5),
    limit=st.integers(0, 25),
    excluded=st.integers(0, 5),
    included=st.tuples(st.integers(0, 6), st.integers(0, 6)),
)
def test_every_wanted_case_is_planned_once_and_batched_once(folder, rows, cols, limit, excluded, included):
    body = f"""
        modes = ["fwd", "bwd"]
        where = "rows * cols <= {limit} or mode == 'bwd'"
        exclude = [{{ rows = {excluded}, provider = "triton" }}]
        include = [{{ rows = {included[0]}, cols = {included[1]} }}]
        axes = {{ rows = {rows}, cols = {cols} }}
    """
    rivals = list(itertools.product(["torch", "triton"], ["fwd", "bwd"]))
    wanted = {(*included, *rival) for rival in rivals} | {
        (r, c, provider, mode)
        for r, c, (provider, mode) in itertools.product(rows, cols, rivals)
        if (r * c <= limit or mode == "bwd") and (r, provider) != (excluded, "triton")
    }
    planned = plan(folder, table(body) * 2)
    assert sorted((point["rows"], point["cols"], *rival) for point, *rival in cases(planned)) == sorted(wanted)
    assert [group for batch in planned.batches() for group in batch.groups] == list(planned.groups())


def test_rivals_named_in_two_tables_share_a_group(folder):
    text = table('providers = "torch"\naxes.rows = 1') + table('providers = "triton"\naxes.rows = 1')
    assert [group.cases for group in plan(folder, text).groups()] == [(Case("torch", "fwd"), Case("triton", "fwd"))]


def test_a_parameter_named_mode_is_reached_through_params(folder):
    body = """
        providers = "torch"
        where = "params.mode != 'a' and mode == 'fwd'"
        exclude = { params.mode = "b" }
        axes = { rows = 1, mode = ["a", "b", "c"] }
    """
    assert values(folder, body) == [("c", 1)]


@pytest.mark.parametrize(
    "rule", ["where = \"dtype != 'FP32'\"", 'where = "dtype in [torch.half]"', 'exclude.dtype = "f32"']
)
def test_filters_know_the_spellings_of_dtypes(folder, rule):
    assert values(folder, f'{rule}\naxes = {{ dtype = ["fp16", "fp32"], rows = 1 }}') == [("float16", 1)]


def test_an_exclude_that_matches_nothing_is_reported(folder):
    notices = []
    plan(folder, table("exclude = [{ rows = 1 }, { rows = 3 }]\naxes.rows = [1, 2]"), notices=notices)
    assert notices == [f"{folder}/m.toml:3: bench[1].exclude[2]: {{'rows': 3}} matches nothing"]


@pytest.mark.parametrize(
    ("setting", "reported"), [("rows=2", 0), ("provider=torch", 0), ("cols=4", 1), ("mode=bwd", 1)]
)
def test_an_exclude_is_not_blamed_for_what_set_changed(folder, setting, reported):
    notices = []
    plan(folder, table("exclude = [{ rows = 3, provider = 'triton' }]\naxes.rows = 1"), setting, notices=notices)
    assert len(notices) == reported


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("rows=7,8", [(2, 7), (4, 7), (2, 8), (4, 8)]),
        ("cols,rows=[5,6]", [(5, 6)]),
        ("cols={start=9,stop=10}", [(9, 1), (9, 3), (10, 1), (10, 3), (9, 9)]),
        ("dtype=torch.half", [(2, "float16", 1), (4, "float16", 3), (9, "float16", 9)]),
    ],
)
def test_set_replaces_an_axis(folder, setting, expected):
    body = 'include = { rows = 9, cols = 9 }\naxes."rows,cols" = [[1, 2], [3, 4]]'
    assert values(folder, body, setting) == expected


def test_set_on_a_table_of_only_includes_adds_no_point(folder):
    assert values(folder, "include = [{ rows = 1 }, { rows = 2, cols = 5 }]", "cols=3,4") == [(3, 1), (4, 1)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("include = [{ rows = 1 }]", "--set rows=2 leaves no cases, since it drops each entry of `include`"),
        ("axes.rows = 1\nwhere = 'rows < 2'", "`where` and `exclude` leave no cases with --set rows=2"),
    ],
)
def test_a_set_that_leaves_no_cases_is_named(folder, body, cause):
    with pytest.raises(BadInput, match=cause):
        plan(folder, table(body), "rows=2")


def test_cases_that_another_seed_would_repeat_are_reported(folder):
    notices = []
    assert plan(folder, table("axes.rows = 1") + table("axes.rows = 1\nmeasure.seed = 1"), notices=notices).cases == 2
    assert "2 cases stand in two tables" in notices[0]


@pytest.mark.parametrize(("shape", "kind"), [([1, 2**60], "int"), ([0.5, 2**60], "json"), ([1, 10**400], "json")])
def test_a_column_can_hold_all_its_values(folder, shape, kind):
    assert (
        plan(folder, table(f"axes = {{ rows = {10**400}, shape = {shape} }}")).parameter_types.columns()["shape"]
        == kind
    )


def test_set_picks_providers_and_modes(folder):
    planned = plan(folder, table("axes.rows = 1"), "provider=triton", "mode=bwd")
    assert cases(planned) == [({"rows": 1}, "triton", "bwd")]


def test_an_axis_that_is_set_twice_takes_the_last_and_says_so(folder):
    notices = []
    planned = plan(folder, table("providers = 'torch'\naxes.rows = 1"), "rows=4", "rows=8", notices=notices)
    assert cases(planned) == [({"rows": 8}, "torch", "fwd")]
    assert notices == ["Only the last --set rows counts. For several values, write --set rows=A,B."]


def test_set_gives_each_table_the_providers_that_it_has(folder):
    text = table("axes.rows = 1") + "\n[[bench]]\nbenchmark = 'k.py:other'\naxes.rows = 2"
    first, second = ({"rows": 1}, "triton", "fwd"), ({"rows": 2}, "cuda", "fwd")
    assert cases(plan(folder, text, "provider=triton,cuda")) == [first, second]
    assert cases(plan(folder, text, "provider=cuda")) == [second]
    with pytest.raises(BadInput, match="Did you mean 'triton'"):
        plan(folder, text, "provider=trition,cuda")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("provider = 'torch'", ["m.toml:3: bench[1].provider", "Did you mean 'providers'"]),
        ("axes.rows = 1\nproviders = ['trition']", ["m.toml:4: bench[1].providers", "Did you mean 'triton'"]),
        ("[bench.axes]\ncols = 1\nrowz = 1", ["m.toml:5: bench[1].axes.rowz", "Did you mean 'rows'"]),
        ("axes = { rows = 1, dtype = 'flaot16' }", ["axes.dtype", "Did you mean 'float16'"]),
        ("axes.rows = 1\nmodes = 'fwdbwd'", ["Did you mean 'fwd_bwd'"]),
        ("axes.rows = 1\nbaseline = 'tourch'", ["bench[1].baseline", "Did you mean 'torch'"]),
        ("axes.rows = 1\nwhere = 'row > 1'", ["m.toml:4: bench[1].where", "Did you mean 'rows'"]),
        ("axes.rows = 1\nexclude = [{ cols = 1 }]", ["exclude[1].cols", "unknown axis"]),
        ("axes.rows = 1\ninclude = [{ cols = 1 }]", ["include[1]", "needs a value for rows"]),
        ("axes.rows = 1\nmeasure.timer = 'gpus'", ["measure.timer", "Did you mean 'gpu'"]),
        ("axes.rows = 1\nmeasure.timeout = 0", ["above 0"]),
        ("axes.cols = 1", ["needs a value for rows"]),
        ("axes.rows = '4'", ["whole number", "without quotes"]),
        ("axes.rows = true", ["whole number"]),
        ("axes.rows = []", ["no values"]),
        ("[bench.axes]\nrows = 1\nwhere = 'rows > 1'", ["m.toml:5", "where goes above [bench.axes]"]),
        ("axes.rows = 1\ngpus = [0]", ["bench[1].gpus", "--gpus"]),
        ("axes.rows = 1\ngpus = '0-7'", ["bench[1].gpus", "--gpus"]),
        ("axes = { rows = 1, shape = 2026-01-01 }", ["date"]),
        ("axes.'rows,cols' = [[1, 2], [3]]", ["entry 2", "2 values"]),
        ("axes = { 'rows,cols' = [1, 2], rows = 3 }", ["two axes"]),
        ("axes.rows = { start = 1, end = 4 }", ["unknown key of a range 'end'"]),
        ("axes.rows = { start = 1, stop = 4, step = 0 }", ["cannot be 0"]),
        ("axes.rows = { start = 0, stop = 4, factor = 2 }", ["above 0"]),
        ("axes.rows = { start = 4, stop = 1 }", ["no values"]),
        ("axes.rows = 1\nwhere = 'rows > 1'", ["leave no cases"]),
        ("axes.rows = 0\nwhere = '1 / rows'", ["division by zero", "rows=0"]),
        ("axes.rows = 1\nwhere = 'provider != \"troch\"'", ["Did you mean 'torch'"]),
        ("axes.rows = 1\nwhere = 'mode in [\"BWD\"]'", ["Did you mean 'bwd'"]),
        ("axes.rows = 1\nwhere = 'rows = 1'", ["compare with =="]),
        ("axes.rows = 1\nwhere = 'open(rows)'", ["unknown function 'open'"]),
        ("axes.rows = 1\nwhere = 'rows.__class__'", ["cannot use"]),
        ("axes.dtype = float16", ["line 3", "Text needs quotes"]),
        ("axes.rows = 1\nsources = 'missing/*.cu'", ["nothing matches"]),
        ("axes.rows = { start = 1, stop = 1e18 }", ["limit is 5,000,000"]),
        ("axes = { rows = { start = 1, stop = 2000 }, cols = { start = 1, stop = 2000 } }", ["8,000,000 cases"]),
        ("axes.rows = 9\nwhere = 'rows ** rows ** rows > 0'", ["too costly"]),
        ("axes.rows = 9\nwhere = '\"a\" * 99999'", ["needs numbers"]),
        (f"axes.rows = {{ start = 1, stop = 1000000 }}\nwhere = 'rows in {[0] * 500}'", ["too costly"]),
        (f"axes.rows = 1\nwhere = '{'-' * 3000}rows'", ["too deep"]),
        (f"axes.rows = 1\nwhere = '{'not ' * 40}rows'", ["too deep"]),
        (f"axes.rows = {'[' * 5000}{']' * 5000}", ["nested too deeply"]),
        pytest.param("#" * 2**23, ["8 MB"], id="huge"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_bad_input_names_the_file_the_place_and_the_cause(folder, body, words):
    with pytest.raises(BadInput) as caught:
        plan(folder, table(body))
    for word in [str(folder / "m.toml"), *words]:
        assert word in str(caught.value)


@pytest.mark.parametrize(
    ("reference", "words"),
    [("k.py:opp", "Did you mean 'op'"), ("kk.py:op", "Did you mean 'k.py'"), ("layer_norm", "mean 'layernorm'")],
)
def test_an_unknown_benchmark_gets_the_nearest_name(folder, reference, words):
    with pytest.raises(BadInput, match=words):
        plan(folder, f'[[bench]]\nbenchmark = "{reference}"')


def test_an_unknown_axis_in_set_gets_the_nearest_name(folder):
    with pytest.raises(BadInput, match=r"--set col: unknown axis 'col'. Did you mean 'cols'"):
        plan(folder, CLEAN, "col=1")


def test_a_benchmark_that_needs_a_missing_module_is_left_to_the_workers(folder):
    (folder / "far.py").write_text("import only_on_the_workers")
    text = '[[bench]]\nbenchmark = "far.py:op"\naxes.dtype = "FP16"\n'
    with pytest.raises(BadInput, match=r"only_on_the_workers(.|\n)*spell out `providers`"):
        plan(folder, text)
    notices = []
    assert cases(plan(folder, text + 'providers = "a"', notices=notices)) == [({"dtype": "float16"}, "a", "fwd")]
    assert "the workers will check" in notices[0]


@pytest.mark.parametrize(
    ("code", "words"),
    [("x = (", "SyntaxError"), ("\n1 / 0", "bad.py:2: ZeroDivisionError"), ("from k import op_gpu", "ImportError")],
)
def test_a_broken_benchmark_file_is_bad_input(folder, code, words):
    (folder / "bad.py").write_text(code)
    with pytest.raises(BadInput, match=f"{folder}/.*{words}"):
        plan(folder, '[[bench]]\nbenchmark = "bad.py:op"\nproviders = "a"')


def test_all_holds_every_familys_matrix_with_its_own_settings():
    plan = planning.plan_run(Request("all"), print)
    planned = {(plan.suites[group.suite].benchmark, plan.suites[group.suite].measure) for group in plan.groups()}
    assert {name for name, _ in planned} == set(builtin_benchmarks()) - {"sparse_attention"}
    assert {("gla", Measure(timeout=900)), ("layernorm", Measure())} <= planned
    assert all(path.read_text() in plan.matrix for path in family_matrices().values())
    assert builtin_matrices().keys() - family_matrices().keys() == {"models"}
    # Stored runs are compared by these, so a benchmark's new provider must not join its family's matrix.
    ids = sorted(case_id(plan.suites[one.suite], one.params, case) for one in plan.groups() for case in one.cases)
    assert (len(ids), zlib.crc32(" ".join(ids).encode())) == (1528, 1798933199)


@pytest.mark.parametrize(
    ("tables", "order"),
    [(("bmkd", "bthkvd", "bihds"), "bmtihkvds"), (("nk", "nh", "nhwk"), "nhwk"), (("ab", "", "bca"), "abc")],
)
def test_parameters_keep_each_tables_order_where_they_can(tables, order):
    plan = Plan("", "", [])
    for names in tables:
        plan.add([Suite(names, names, Source(names), Measure())], [(dict.fromkeys(names, 1), (Case("a", "fwd"),))])
    assert "".join(plan.parameter_types.columns()) == order


def test_the_one_name_that_completes_a_mistake_is_suggested():
    runs = ["20261225-152234-d112b0", "20261225-152112-4f0c0e"]
    assert f"Did you mean {runs[1]!r}?" in unknown("run", "20261225-152112", runs)


def test_case_ids_never_change():
    suite = Suite("op", "op", Source("anywhere"), Measure(timeout=1, seed=5))
    assert case_id(suite, '{"rows":1}', Case("torch", "fwd")) == "0f9266021a58b0fe"
