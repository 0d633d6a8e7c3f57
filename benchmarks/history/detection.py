"""How many planted changes `farm history` finds in 1,000 cases over 100 nights, and how many it invents.

python benchmarks/history/detection.py RUN.parquet RUN.parquet… [--seeds FIRST COUNT]
"""

import argparse
from collections import Counter

import numpy as np
from nights import Noise

from farm.analysis.history.observations import observe
from farm.analysis.history.timeline import History, history_of

CASES, NIGHTS = 1000, 100
STEP, CREEP = np.log(1.05), np.log(1.10)

parser = argparse.ArgumentParser()
parser.add_argument("files", nargs="+", help="two or more runs of the same code")
parser.add_argument("--seeds", nargs=2, type=int, default=(1000, 20), metavar=("FIRST", "COUNT"))
arguments = parser.parse_args()
noise, (first_seed, seeds) = Noise(arguments.files), arguments.seeds
nights = np.arange(NIGHTS)[:, None]


def history(cases: np.ndarray, logs: np.ndarray) -> History:
    return history_of(observe(noise.nights(cases, logs)))


def count_steps(found: History, places: np.ndarray) -> Counter[str]:
    """A step is found if both its runs are within a night of the true ones."""
    hits, exact = set(), set()
    for change in found.changes:
        case = int(change.series.case["case_id"])
        error = max(abs(change.after_run - places[case]), abs(change.before_run + 1 - places[case]))
        hits |= {case} if change.kind == "slower" and error <= 1 else set()
        exact |= {case} if change.kind == "slower" and error == 0 else set()
    return Counter(found=len(hits), exact=len(exact), other=len(found.changes) - len(hits))


for name, draw in (("each case's own errors", noise.own), ("the errors of cases of about its length", noise.pooled)):
    false, false_with_bad, steps, steps_with_bad, creeps, worst = 0, 0, Counter[str](), Counter[str](), 0, CASES
    for seed in range(first_seed, first_seed + seeds):
        rng = np.random.default_rng(seed)
        cases = rng.choice(len(noise.levels), CASES, replace=len(noise.levels) < CASES)
        plain = draw(cases, NIGHTS, rng)
        # Two nights on which everything is 20% slower, and one in 200 of all other times up to 50% slower.
        bad = plain + np.log(1.2) * np.isin(nights, [rng.integers(48), rng.integers(52, NIGHTS)])
        bad += np.log(rng.uniform(1, 1.5, plain.shape)) * (rng.random(plain.shape) < 0.005)
        places = rng.integers(2, NIGHTS - 1, CASES)
        false += len(history(cases, plain).events)
        false_with_bad += len(history(cases, bad).events)
        steps += (counts := count_steps(history(cases, plain + STEP * (nights >= places)), places))
        worst = min(worst, counts["found"])
        steps_with_bad += count_steps(history(cases, bad + STEP * (nights >= places)), places)
        crept = history(cases, plain + CREEP * nights / NIGHTS).changes
        creeps += len({one.series for one in crept if one.is_gradual and one.kind == "slower" and one.ratio > 1.07})
    total = CASES * seeds
    print(f"With {name}, over {seeds} histories of each kind:")
    print(f"  unchanged: {false} false events in all; with bad nights and outliers, {false_with_bad}")
    for title, counts in (("5% steps", steps), ("the same with bad nights and outliers", steps_with_bad)):
        print(
            f"  {title}: {counts['found'] / total:.2%} within a night, {counts['exact'] / total:.2%} exactly; "
            f"{counts['other']} other changes"
        )
    print(f"  in the worst history without bad nights: {worst / CASES:.1%} within a night")
    print(f"  10% creeps: {creeps / total:.2%} found as one gradual change of over 7%", flush=True)
