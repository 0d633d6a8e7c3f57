"""The names of a script's timed calls."""

import itertools
import sys
import textwrap
from types import SimpleNamespace

import pytest

from farm.adapters.timed_calls.naming import Namer

HARNESS = """
    from dataclasses import dataclass
    import torch

    @dataclass
    class Point:
        x: int
        kernel_provider: str
        extra_config: dict

    def run_speed(function, mode, rep=10):
        median_ms = do_bench(function, rep=rep)

    def bench_speed(point, mode):
        layer, x = torch.nn.ReLU(), torch.ones(point.x)
        run_speed(lambda: layer(x), mode)

    def main(save_path="/tmp/out", verbose=True):
        for provider in ("torch", "ours"):
            for x in SIZES:
                bench_speed(Point(x, provider, {"dtype": torch.half}), "full")

    SIZES = [8, 16]
    main()
"""


@pytest.fixture
def names(tmp_path):
    files = (tmp_path / f"{number}.py" for number in itertools.count())

    def of(text):
        namer, found, file = Namer("bench"), [], next(files)

        def do_bench(function, labels=None, **_):
            name = namer.name(sys._getframe(1), labels, "gpu", "cold")
            found.append((name.benchmark, name.provider, name.params))
            return 0.123456

        file.write_text(textwrap.dedent(text))
        exec(compile(file.read_text(), file, "exec"), {"__name__": "__main__", "do_bench": do_bench, "labels": labels})
        return found

    return of


def labels(label=None, sub_label=None, description=None, num_threads=1):
    return SimpleNamespace(**locals(), stmt="f(x)", env=None)


def test_a_call_deep_in_a_harness_is_named_by_what_the_harness_varies(names):
    assert names(HARNESS) == [
        ("bench.bench_speed", provider, {"x": x, "dtype": "float16", "mode": "full"})
        for provider in ("torch", "ours")
        for x in (8, 16)
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    import torch\n", "    import torch\n\n    UNUSED = 3\n    def other(n=1): pass\n"),
        ("rep=10", "rep=500"),
        ("/tmp/out", "elsewhere"),
        ("[8, 16]", "[4, 8, 12, 16]"),
        ('("torch", "ours")', '("new", "torch", "ours")'),
        ("layer(x), mode)", "layer(x).sum(), mode)"),
    ],
)
def test_a_name_outlasts_an_edit(names, old, new):
    assert HARNESS.count(old) == 1
    edited = names(HARNESS.replace(old, new))
    assert all(name in edited for name in names(HARNESS))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("for n in (1,): ours_ms = do_bench(lambda: n)", [("ours", {"n": 1})]),
        ("for n in (1,): ms = do_bench(lambda: abs(n))", [("abs(n)", {"n": 1})]),
        ("times = {'a': do_bench(int), 'b': do_bench(str)}", [("a", {}), ("b", {})]),
        ("for name, f in {'a': int, 'b': str}.items(): do_bench(f)", [("a", {}), ("b", {})]),
        ("for impl, f in {'a': min, 'b': max}.items(): do_bench(f)", [("a", {}), ("b", {})]),
        ("def f(n, hf_token): a_ms = do_bench(int)\nf(1, 'hf_0123456789')", [("a", {"n": 1})]),
        ("for url in ['https://me:word@host']: a_ms = do_bench(int)", [("a", {})]),
        (
            "for per_token, key in [(True, 'attention')]: a_ms = do_bench(int)",
            [("a", {"per_token": True, "key": "attention"})],
        ),
        ("for share in (0.03125,): a_ms = do_bench(int)", [("a", {"share": 0.03125})]),
        ("for f in (min, max): do_bench(lambda: f(1, 2))", [("min", {}), ("max", {})]),
        ("old, new = set(), set()\nfor w in (old, new): do_bench(lambda: w.add(1))", [("old", {}), ("new", {})]),
        ("for i, n in enumerate([5]): a_ms = do_bench(lambda: n)", [("a", {"n": 5})]),
        (
            "ns = [4, 8]\nfor i in range(len(ns)):\n n = ns[i]\n a_ms = do_bench(lambda: n)",
            [("a", {"ns": n}) for n in (4, 8)],
        ),
        (
            "rows, ns = [1], [2]\nfor i in range(len(ns)): a_ms = do_bench(lambda: rows[i] + ns[i])",
            [("a", {"rows": 1, "ns": 2})],
        ),
        (
            "names = 'a', 'b'\nfor i, f in enumerate([lambda: 1, lambda: 2]): names[i], do_bench(f)",
            [("a", {}), ("b", {})],
        ),
        ("from functools import partial\nfor f in [partial(abs, 3)]: do_bench(f)", [("abs", {"args": [3]})]),
        ("class C: pass\nc = C(); c.n = 2\nfor one in [c][:]: a_ms = do_bench(lambda: one)", [("a", {"n": 2})]),
        ("for m, n in [(2, 2)]: a_ms = do_bench(lambda: m + n)", [("a", {"m": 2, "n": 2})]),
        ("a_ms = do_bench(int)\nrate = 1 / a_ms\nb_ms = do_bench(lambda: rate)", [("a", {}), ("b", {})]),
        ("a_ms = do_bench(int)\na_ms = do_bench(str)", [("a", {}), ("a", {"call": "str"})]),
        ("for _ in range(2): a_ms = do_bench(int)", [("a", {}), ("a #2", {})]),
    ],
)
def test_a_call_is_named_by_its_place_and_the_plain_values_around_it(names, text, expected):
    assert [name[1:] for name in names(text)] == expected


@pytest.mark.parametrize(
    ("value", "names_it"),
    [
        ("time.strftime('run_%Y%m%d_%H%M%S')", False),
        ("datetime.datetime.now().isoformat()", False),
        ("int(time.time())", False),
        ("f'run-{time.time_ns()}'", False),
        ("uuid.uuid4().hex", False),
        ("'model-2024-08-06'", True),
        ("2**30", True),
    ],
)
def test_a_value_that_is_made_anew_in_each_run_names_no_call(names, value, names_it):
    ((*_, params),) = names(f"import datetime, time, uuid\ndef f(n, tag): a_ms = do_bench(int)\nf(1, {value})")
    assert list(params) == ["n", "tag"][: 1 + names_it]


def test_a_timers_labels_come_before_its_place(names):
    text = """
        for n in (64,):
            do_bench(int, labels("softmax", f"n={n} dtype=f16", "ours"))
            do_bench(int, labels("softmax", "2 x 3", "ours", num_threads=4))
            do_bench(int, labels(description="bare"))
    """
    assert names(text) == [
        ("bench.softmax", "ours", {"n": 64, "dtype": "f16"}),
        ("bench.softmax", "ours", {"sub_label": "2 x 3", "num_threads": 4}),
        ("bench", "bare", {"n": 64}),
    ]
