"""`farm history` on made-up nights."""

import csv
import datetime
import io
import json
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from farm.analysis.history.shifts import shifts_in
from made_up import HOSTILE, candidate, case, farm, kernel, write

DAY = 86_400_000_000
FIRST = int(datetime.datetime(2026, 1, 1, 2, tzinfo=datetime.UTC).timestamp() * 1e6)
LEAST = np.log(1.03)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nightly").mkdir()


def nights(count, rows_of):
    """`rows_of` takes the night, from 0. The files' names do not sort by time."""
    for night in range(count):
        run = {"run_id": f"run{night}", "started_at": FIRST + night * DAY}
        write(Path(f"nightly/{night}.parquet"), [{"git_commit": commit(night)} | row | run for row in rows_of(night)])


def commit(night):
    return f"{night:02}" * 20


def changes(*arguments, expect=1):
    return json.loads(farm("history", "nightly", "--format", "json", *arguments, expect=expect).stdout)


def places(found):
    return [(one["provider"], one["kind"], one["before_run"], one["after_run"]) for one in found]


def shifts(levels, noise=0.003, seed=0):
    values = np.log(levels) + np.random.default_rng(seed).normal(0, noise, len(levels))
    return [
        (one.before, one.after, np.exp(one.new - one.old), one.is_gradual) for one in shifts_in(values, LEAST, 0.005)
    ]


@pytest.mark.parametrize(
    ("levels", "afters"),
    [
        ([1, 1, 1.1, 1.1], [2]),
        ([1] * 20 + [1.05] * 2, [20]),
        ([1] * 20 + [1.5], []),
        ([1.5] + [1] * 20, []),
        ([1] * 20 + [1.5, 1], []),
        ([1] * 20 + [1.5, 1, 1.5], []),
        ([1] * 20 + [1.5, 1.5, 1], []),
        ([1] * 10 + [1.5] * 2 + [1] * 10, []),
        ([1] * 10 + [1.5] * 3 + [1] * 10, [10, 13]),
        ([1, 1, 1.4, 1, 1, 1, 1.06, 1.06, 1.06, 1.06], [6]),
        ([1] * 20 + [1.02] * 20, []),
        ([1] * 10 + [30] * 10 + [31.5] * 10, [10, 20]),
    ],
)
def test_a_step_counts_once_it_lasts(levels, afters):
    assert [(before, after, is_gradual) for before, after, _, is_gradual in shifts(levels)] == [
        (after - 1, after, False) for after in afters
    ]


@pytest.mark.parametrize(
    "levels",
    [
        [1, 1, 1, 2, 4, 8, 16],
        [1, 1, 1, 1.1, 1.21, 1.33],
        [1, 1, 1, 1.2, 1.4, 1.6],
        [1, 1, 1.2, 1.5, 2],
        [1, 1, 1, 4, 2, 8, 3, 16, 2.5],
        [1, 1, 1.05, 1.05, 1.07, 1.1, 1.12],
        [*[1] * 20, 1.05, 1.05, 1.4, 1.09],
    ],
)
def test_a_slowdown_counts_on_every_night_from_its_second(levels):
    for end in range(levels.count(1) + 2, len(levels) + 1):
        assert any(ratio > 1.03 for _, _, ratio, _ in shifts(levels[:end])), end


def test_a_creep_is_one_change_from_its_start_to_its_end():
    ((before, after, ratio, is_gradual),) = shifts([*[1] * 100, *np.linspace(1, 1.1, 60), *[1.1] * 100])
    assert is_gradual and abs(before - 100) < 10 and abs(after - 160) < 10
    assert ratio == pytest.approx(1.1, abs=0.005)


def test_small_steps_add_up_and_a_large_one_does_not_hide_a_creep():
    assert shifts([1] * 30 + [1.02] * 30 + [1.04] * 30) == [(29, 60, pytest.approx(1.04, abs=0.003), True)]
    step, creep = shifts(np.linspace(1, 1.055, 200) * np.repeat([1, 0.8], 100))
    assert step[:2] == (99, 100) and creep[2:] == (pytest.approx(1.05, abs=0.01), True)


def test_noise_is_no_change_whatever_its_shape():
    rng = np.random.default_rng(1)
    noises = [
        rng.normal(0, 0.05, (100, 100)),
        rng.standard_t(3, (100, 100)) * 0.01,
        rng.normal(0, 0.002, (100, 100)) + 0.1 * (rng.random((100, 100)) < 0.2),
    ]
    assert [shift for noise in noises for values in noise for shift in shifts_in(values, LEAST, 0.005)] == []


def test_cases_that_moved_together_are_one_event_with_what_else_changed():
    def rows(night):
        later = {"triton_version": "3.7.0" if night >= 5 else "3.6.0", "gpu_uuid": f"GPU-{night % 2}"}
        spilled = [kernel("norm_kernel", 96 if night >= 5 else 64)]
        for k in range(3):
            yield case("triton", 100 * (1.05 + k / 100) ** (night >= 5), params={"k": k}, kernels=spilled, **later)
        yield case("next night", 100 * 1.3 ** (night >= 6), **later)
        yield case("better", 100 * 0.5 ** (night >= 5), **later)
        yield case("one bad night", 100 * 2 ** (night == 3), **later)
        yield case("last night", 100 * 2 ** (night == 11), **later)
        yield case("breaks", "wrong" if night >= 8 else 100, detail="off by 3\nmore", **later)
        yield case("triton", 300, gpu_name="NVIDIA A100", **later)

    nights(12, rows)
    found = changes()
    assert [(one["event"], *place) for one, place in zip(found, places(found), strict=True)] == [
        (1, "breaks", "broken", "run7", "run8"),
        (2, "next night", "slower", "run5", "run6"),
        *[(3, "triton", "slower", "run4", "run5")] * 3,
        (4, "better", "faster", "run4", "run5"),
    ]
    assert found[0]["notes"] == ["wrong: off by 3"] and found[0]["ratio"] is None
    expected = {
        "case_id": case("triton", params={"k": 2})["case_id"],
        "benchmark": "norm",
        "mode": "fwd",
        "params": {"k": 2},
        "ratio": pytest.approx(1.07, abs=1e-3),
        "before_commit": commit(4),
        "after_commit": commit(5),
        "notes": ["Triton: 3.6.0 → 3.7.0", "norm_kernel: 64 → 96 registers"],
    }
    assert {name: found[2][name] for name in expected} == expected
    assert found[-1]["bisect"].endswith("--gpu-model 'NVIDIA H200' --better")
    text = " ".join(farm("history", "nightly", expect=1).stdout.split())
    assert "3 cases slower on NVIDIA H200, 1.06×" in text and "In 3 cases, norm_kernel: 64 → 96 registers" in text
    assert "no change yet: norm last night fwd k=1." in text and found[2]["bisect"] in text
    assert places(changes("--provider", "triton,better", "--where", "k == 1")) == places([found[3], found[5]])
    assert "Did you mean 'triton'" in farm("history", "nightly", "--provider", "tritn", expect=2).stderr


def test_a_noisy_case_joins_the_event_of_the_quiet_ones():
    noisy = [100, 102, 98, 101, 99, 102, 98, 100, 101, 99, 104.5, *[108, 106, 110, 107, 109] * 2]
    nights(21, lambda night: [case("noisy", noisy[night]), case("quiet", 100 * 1.08 ** (night >= 11))])
    assert [(one["event"], one["after_run"]) for one in changes()] == [(1, "run11")] * 2
    assert [one["after_run"] for one in changes("--provider", "noisy")] == ["run10"]


def test_a_failure_counts_in_a_short_history_and_one_that_is_no_event_is_named():
    def rows(night):
        yield case("breaks", "wrong" if night >= 2 else 100)
        yield case("never worked", "wrong")
        yield case("interpreted", "untimed")
        yield from [case("new", 100)] * (night >= 2)

    nights(4, rows)
    assert places(changes()) == [("breaks", "broken", "run1", "run2")]
    other = case("of another matrix", 100, run_id="other", started_at=FIRST + 4 * DAY, git_commit=commit(4))
    write(Path("nightly/other.parquet"), [other], "other")
    text = " ".join(farm("history", "nightly", expect=1).stdout.split())
    assert "not listed as broken: norm never worked fwd k=1." in text
    assert "only for failures: norm interpreted fwd k=1." in text
    assert "to show a change: norm new fwd k=1; norm of another matrix fwd k=1." in text
    text = " ".join(farm("history", "nightly", "--since", "run2").stdout.split())
    assert "not listed as broken: norm breaks fwd k=1;" in text and text.endswith("No lasting change within --since")


def test_a_slow_night_and_a_failed_one_are_two_bad_nights():
    tails = {"a": [100, 200, "error"], "b": ["error", "error", 200], "c": [100, "error", 100]}
    nights(7, lambda night: [case(name, ([100] * 4 + tail)[night]) for name, tail in tails.items()])
    assert sorted(places(changes())) == [("a", "slower", "run4", "run5"), ("b", "slower", "run3", "run6")]


def test_a_case_that_is_no_longer_measured_is_missing():
    def rows(night):
        is_late = night >= 3
        yield from [case("gone")] * (not is_late)
        yield case("skipped", "skipped" if is_late else 10, detail="too wide" * is_late)
        yield case("untimed", "untimed" if is_late else 10, checked=True)
        yield from [case("back")] * (night not in (2, 3, 4))
        yield from [case("last night")] * (night < 5)
        yield case("never ran", "skipped")
        yield case("cancelled", "cancelled" if is_late else 10)
        yield case("reused", **({"reused_from": "run2"} if is_late else {}))
        yield candidate(10, {"B": night // 2}, "searched")
        yield case("other card", gpu_name="NVIDIA A100" if is_late else "NVIDIA H200")

    nights(6, rows)
    for night in (6, 7):
        later = {"started_at": FIRST + night * DAY, "git_commit": commit(night)}
        write(Path(f"nightly/other{night}.parquet"), [case("x", run_id=f"other{night}", **later)], "other")
        write(Path(f"nightly/namesake{night}.parquet"), [case("x", benchmark="mm", run_id=f"mm{night}", **later)])
    assert places(changes()) == [(name, "missing", "run2", "run3") for name in ("gone", "skipped", "untimed")]
    assert places(changes("--provider", "gone")) == [("gone", "missing", "run2", "run3")]
    assert [one["kind"] for one in changes("--accept-removed")] == ["missing", "missing", "removed"]
    assert changes("--provider", "gone", "--accept-removed", expect=0)
    assert changes("--since", "run3", expect=0) == []
    text = " ".join(farm("history", "nightly", expect=1).stdout.split())
    assert "skipped: too wide" in text and "no change yet: norm last night fwd k=1." in text
    farm("report", "nightly", "-o", "trends.html")
    assert "3 cases missing" in Path("trends.html").read_text()


def test_runs_that_skip_everything_count():
    nights(4, lambda night: [case("a", "skipped" if night >= 2 else 10)])
    assert places(changes()) == [("a", "missing", "run1", "run2")]


def test_a_case_that_is_no_longer_checked_is_not_simply_faster():
    def rows(night):
        yield case("halved", 50 if night >= 3 else 100, checked=night < 3)
        yield case("same", checked=night < 3)
        yield case("once", checked=night != 3)
        yield case("newly checked", checked=night >= 3)

    nights(6, rows)
    found = changes()
    assert places(found) == [(name, "unchecked", "run2", "run3") for name in ("halved", "same")]
    assert [one["ratio"] for one in found] == [pytest.approx(0.5), None]
    assert "2 cases unchecked on NVIDIA H200\n" in farm("history", "nightly", expect=1).stdout


def test_since_decides_the_exit_code():
    nights(12, lambda night: [case("a", 100 * 1.2 ** (4 <= night < 8), gpu_uuid=f"GPU-{night >= 4}")])
    slower, _ = changes()
    assert slower["undone"] and slower["notes"] == ["card: GPU-False → GPU-True"]
    for since in ("2026-01-05", "run3", commit(3)[:8], "9999w"):
        assert [one["kind"] for one in changes("--since", since)] == ["slower", "faster"]
    for since in ("2026-01-05T03:00", "run4", commit(4)):
        assert [one["kind"] for one in changes("--since", since, expect=0)] == ["faster"]
    assert changes("--threshold", "25%", expect=0) == []
    assert "No run is within" in farm("history", "nightly", "--since", "0d").stderr
    assert "write an age" in farm("history", "nightly", "--since", "lately", expect=2).stderr


def test_copied_rows_and_files_are_no_new_evidence():
    def rows(night):
        yield case("reused", 150 if night >= 5 else 100, **({"reused_from": "run5"} if night > 5 else {}))
        yield case("copied", 150 if night == 7 else 100)
        yield case("gaps", "pending" if night in (3, 4) else 150 if night >= 4 else 100)

    nights(8, rows)
    Path("nightly/again.parquet").write_bytes(Path("nightly/7.parquet").read_bytes())
    assert places(changes()) == [("gaps", "slower", "run2", "run5")]


def test_runs_follow_their_commits_where_the_repository_has_them():
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words]
        return subprocess.check_output(command, text=True).strip()

    git("init", "-q")
    hashes = []
    for number in range(6):
        git("commit", "--allow-empty", "--allow-empty-message", "-qm", f"Change {number}" * (number != 1))
        hashes.append(git("rev-parse", "HEAD"))
    Path("my matrix.toml").write_text('name = "made up"\n[[bench]]\n')
    measured = [5, 4, 3, 0, 2, 1]
    nights(6, lambda night: [case("a", 100 * 1.2 ** (measured[night] >= 3), git_commit=hashes[measured[night]])])
    (found,) = changes()
    assert (found["kind"], found["before_commit"], found["after_commit"]) == ("slower", hashes[2], hashes[3])
    assert (
        found["bisect"] == f"farm bisect 'my matrix.toml' {hashes[2][:12]} {hashes[3][:12]} --case {found['case_id']}"
    )
    assert "Change 3" in farm("history", "nightly", "--since", "HEAD~3", expect=1).stdout
    assert changes("--since", "HEAD~2", expect=0) == []
    Path(".git").rename("gone")
    assert [one["kind"] for one in changes(expect=0)] == ["faster"]


def test_files_with_the_fewest_columns_follow_their_names():
    nights(6, lambda night: [case("a", 100 * 1.2 ** (night >= 3)), case("b", 50)])
    for file in Path("nightly").iterdir():
        kept = ["benchmark", "provider", "mode", "params", "status", "median_us"]
        pq.read_table(file, columns=kept).to_pandas().to_parquet(file)
    (found,) = changes()
    assert (found["after_run"], found["after_commit"], found["bisect"]) == ("nightly/3.parquet", None, None)


def test_stored_and_empty_histories_open():
    assert "No lasting change" in farm("history", Path(__file__).parents[1] / "stored").stdout
    nights(1, lambda night: [case("a", "pending")])
    assert "nothing to follow yet" in farm("history", "nightly").stderr
    assert farm("history", "nightly", "--format", "csv").stdout.startswith("event,kind,case_id,")


def test_users_text_stays_text():
    def rows(night):
        return [
            case(name, 100 * 2 ** (night >= 2), git_commit=f"{night}\n```", torch_version=f"{name}{night}")
            for name in HOSTILE
        ]

    nights(4, rows)
    assert sorted(one["provider"] for one in changes()) == sorted(HOSTILE)
    text, markdown, table = (
        farm("history", "nightly", "--format", name, expect=1).stdout for name in ("text", "markdown", "csv")
    )
    assert not {"\x1b", "\x9b"} & set(text + markdown + table)
    assert "<script>" not in markdown and r"a\|b" in markdown and markdown.count("\n```") == 2
    assert "'=1+1" in [record["provider"] for record in csv.DictReader(io.StringIO(table))]
