"""The regression gate."""

import csv
import json

import numpy as np
import pytest
from markdown_it import MarkdownIt

from farm import read
from farm.analysis.regression.comparison import compare
from farm.analysis.regression.ratios import Limits
from made_up import HOSTILE, case, farm, kernel, write


@pytest.fixture
def gate(tmp_path):
    def run(base, new, *arguments, expect):
        files = write(tmp_path / "base.parquet", base), write(tmp_path / "new.parquet", new)
        done = farm("compare", *files, *arguments, expect=expect)
        return json.loads(done.stdout) if "json" in arguments else done.stdout or done.stderr

    return run


def noisy_run(seed, planted=None):
    """300 cases of 2 to 2,000 µs. Each has 10 samples on a clock of 0.032 µs, and drifts by 0.5% and 0.07 µs."""
    rng, rows = np.random.default_rng(seed), []
    for k, true in enumerate(np.geomspace(2, 2000, 300)):
        us = true * rng.lognormal(0, 0.005) * (1.1 if k == planted else 1) + rng.normal(0, 0.07)
        samples = (us * rng.lognormal(0, 0.004, 10) / 0.032).round() * 0.032
        rows.append(case("a", us, params={"k": k}, samples_us=samples.tolist()))
    return rows


def test_noise_and_drift_are_no_slowdown_but_one_planted_case_is(gate):
    verdicts = [record["verdict"] for record in gate(noisy_run(1), noisy_run(2, 120), "--format", "json", expect=1)]
    assert [k for k, verdict in enumerate(verdicts) if verdict in ("slower", "faster")] == [120]
    assert verdicts.count("same") >= 285


@pytest.mark.parametrize(
    ("provider", "params", "verdict"),
    [("a #2", {"k": 1}, "inconclusive"), ("a", {"k": 1, "call": "f(x)"}, "inconclusive"), ("a", {"k": 2}, "same")],
)
def test_a_call_does_not_pass_because_a_new_one_has_taken_its_name(gate, provider, params, verdict):
    one = [case("a", 10.0, source="bench.py:script")]
    two = [*one, case(provider, 50.0, params=params, source="bench.py:script")]
    for base, new, other in ((one, two, "added"), (two, one, "removed")):
        found = gate(base, new, "--accept-removed", "--format", "json", expect=0 if verdict == "same" else 4)
        assert {record["verdict"] for record in found} == {verdict, other}


def test_a_slowdown_of_every_case_is_not_taken_for_drift(gate):
    base, new = ([case("a", us, params={"k": k}) for k in range(50)] for us in (10.0, 35.0))
    assert "Failed: 50 slower" in gate(base, new, expect=1)


@pytest.mark.parametrize(
    ("base", "new", "flags", "verdict", "code"),
    [
        (case("a", 100), case("a", 103), [], "same", 0),
        (case("a", 100), case("a", 106), [], "inconclusive", 4),
        (case("a", 100), case("a", 110), [], "slower", 1),
        (case("a", 100), case("a", 50), [], "faster", 0),
        (case("a", 100), case("a", 110), ["--threshold", "15%"], "same", 0),
        (case("a", 100), case("a", 110), ["--drift", "10%"], "inconclusive", 4),
        (case("a", 100), case("a", 106), ["--drift", "0"], "slower", 1),
        (case("a", 3), case("a", 3.25), [], "same", 0),
        (case("a", 3), case("a", 3.4), [], "inconclusive", 4),
        (case("a", 3), case("a", 3.6), [], "slower", 1),
        (case("a", 3), case("a", 3.3), ["--drift-us", "0"], "slower", 1),
        (case("a", 100, noise=0.4), case("a", 100, noise=0.4), [], "same", 0),
        (case("a", 100, noise=0.4), case("a", 100, noise=0.4, run_id="run2"), [], "inconclusive", 4),
        (case("a", 100), case("a", 200, samples_us=[200, None, 200]), [], "slower", 1),
        (case("a", 100, samples_us=None), case("a", 200, samples_us=None), [], "slower", 1),
        (case("a", 100, noise=0.4), case("a", 112, noise=0.4), [], "inconclusive", 4),
        (case("a", 100, noise=0.4), case("a", 300, noise=0.4), [], "slower", 1),
        (case("a", 100, samples=1), case("a", 112, samples=1), [], "inconclusive", 4),
        (case("a", 100), case("a", 100, samples_us=[100] * 9 + [900]), [], "same", 0),
        (case("a"), case("a", "wrong"), [], "broken", 1),
        (case("a"), case("a", "skipped"), [], "broken", 1),
        (case("a"), case("a", "pending"), [], "broken", 1),
        (case("a", "untimed"), case("a", "wrong"), [], "broken", 1),
        (case("a", "error"), case("a"), [], "fixed", 0),
        (case("a", 100, variant="base"), case("a", 120, variant="new"), [], "slower", 1),
    ],
)
def test_verdicts(gate, base, new, flags, verdict, code):
    assert [record["verdict"] for record in gate([base], [new], *flags, "--format", "json", expect=code)] == [verdict]


def test_a_missing_case_fails_and_a_new_one_does_not(gate):
    assert "Failed: 1 missing, 1 same" in gate([case("a"), case("b")], [case("a")], expect=1)
    assert "Passed: 1 added, 1 same" in gate([case("a")], [case("a"), case("b")], expect=0)
    assert "Passed: 1 same" in gate([case("a"), case("b")], [case("a")], "--provider", "a", expect=0)
    assert "nothing matches" in gate([case("a")], [case("b")], expect=2)


@pytest.mark.parametrize(
    ("name", "other"), [("gpu", {"gpu_name": "A100"}), ("timer", {"timer": "graph"}), ("cache", {"cache": "warm"})]
)
def test_other_settings_are_compared_only_on_request(gate, name, other):
    base, new = [case("a", 10.0)], [case("a", 20.0, **other)]
    assert f"add --across {name}" in gate(base, new, expect=2)
    assert "1 slower" in gate(base, new, "--across", name, expect=1)
    assert "Inconclusive: 1 incomparable, 1 same" in gate([*base, case("b")], [*new, case("b")], expect=4)


def test_each_case_meets_its_own_config_variant_and_gpu(gate):
    kinds = [{}, {"config": '{"B":2}'}, {"variant": "new"}, {"gpu_name": "A100", "gpu_model": "A100"}]
    rows = [case("a", 10.0 * 2**n, **kind) for n, kind in enumerate(kinds)]
    assert "Passed: 4 same" in gate(rows, rows[::-1], expect=0)
    assert "Failed: 1 missing, 3 same" in gate(rows, rows[:3], expect=1)
    assert "from several runs" in gate([case("a"), case("a", run_id="run2")], [case("a")], expect=2)


def test_it_shows_the_interval_and_what_changed(gate):
    base = [case("a", 100, kernels=[kernel("main", 32), kernel("old")])]
    new = [case("a", 150, kernels=[kernel("main", 96), kernel("fresh")], triton_version="3.7.1")]
    for output_format in ("text", "markdown"):
        text = " ".join(gate(base, new, "--format", output_format, expect=1).split())
        for expected in (
            "1.50× (1.47–1.53)",
            "main: 32 → 96 registers",
            "no longer launches old",
            "now launches fresh",
        ):
            assert expected in text
        assert "Triton: 3.6.0 → 3.7.1" in text
    (record,) = csv.DictReader(gate(base, new, "--format", "csv", expect=1).splitlines())
    assert float(record["ratio_low"]) < float(record["ratio"]) == pytest.approx(1.5)


def test_a_long_list_is_cut_with_the_worst_first(gate):
    base, new = ([case("a", 100 + step * k, params={"k": k}) for k in range(1500)] for step in (0, 1))
    assert gate(base, new, expect=1).count("\nslower") == 500
    assert gate(base, new, "--all", expect=1).count("\nslower") > 1400
    new = [row | {"kernels": [kernel("long" * 25)]} for row in new]
    text = gate(base, new, "--format", "markdown", expect=1)
    assert 50_000 < len(text) < 65_536 and "Not listed" in text
    assert "k=1499" in text.splitlines()[4]


def test_users_text_stays_text(gate):
    base, new = ([case(name, us, kernels=[kernel(name, us)]) for name in [*HOSTILE, "@all"]] for us in (10, 20))
    assert "\x1b" not in gate(base, new, expect=1)
    page = MarkdownIt().enable("table").render(gate(base, new, "--format", "markdown", expect=1))
    assert "<script" not in page and "<img" not in page and "@all" not in page
    assert "<td>norm a|b fwd k=1</td>" in page
    assert ",=" not in gate(base, new, "--format", "csv", expect=1)


@pytest.mark.parametrize(
    "flag", ["--threshold=5", "--threshold=-5%", "--drift=nan%", "--drift-us=-1", "--drift-us=nan"]
)
def test_bad_limits_are_refused(gate, flag):
    assert "Invalid value" in gate([case("a")], [case("a")], flag, expect=2)


def test_the_comparison_takes_slices_of_one_table(tmp_path):
    rows = [case("a", us, variant=name, kernels=[kernel("k", us)]) for name, us in (("base", 20), ("new", 40))]
    table = read(write(tmp_path / "a.parquet", rows))
    (change,) = compare(table[:1], table[1:], Limits(0.05, 0.02, 0.3)).changes
    assert (change.verdict, change.ratio, *change.notes) == ("slower", pytest.approx(2), "k: 20 → 40 registers")


@pytest.mark.parametrize(
    ("base", "new", "verdict", "code"),
    [
        *((case("a", status), case("a"), "inconclusive", 4) for status in ("pending", "cancelled", "skipped", "oom")),
        (case("a", "error", detail="ModuleNotFoundError: x"), case("a"), "inconclusive", 4),
        (case("a", "crashed", detail="its worker died 3 times"), case("a"), "inconclusive", 4),
        (case("a", "pending"), case("a", "pending"), "inconclusive", 4),
        (case("a", "pending"), case("a", "wrong"), "broken", 1),
        (case("a", "wrong"), case("a", "wrong"), "inconclusive", 4),
        (case("a", "untimed", source_hash="1"), case("a", "untimed", source_hash="2"), "inconclusive", 4),
        (case("a"), case("a", checked=False), "unchecked", 1),
        (case("a", checked=False, reference="r"), case("a", checked=False, reference="r"), "inconclusive", 4),
        (case("a", checked=False), case("a", checked=False), "same", 0),
        (case("a", unfrozen=["k.py"]), case("a", 5), "inconclusive", 4),
        (case("a", unfrozen=["k.py"]), case("a", 50), "slower", 1),
        (case("a", reference="r"), case("a", reference="r", tolerance=0.5), "inconclusive", 4),
    ],
)
def test_only_what_was_shown_passes(gate, base, new, verdict, code):
    assert [record["verdict"] for record in gate([base], [new], "--format", "json", expect=code)] == [verdict]


def test_a_new_case_that_fails_fails_and_a_removal_can_be_accepted(gate):
    assert "Failed: 1 broken, 1 same" in gate([case("a")], [case("a"), case("b", "wrong")], expect=1)
    assert "Passed: 1 removed, 1 same" in gate([case("a"), case("b")], [case("a")], "--accept-removed", expect=0)
