"""A small problem, and judging it."""

from farm.adapters.candidates import confinement
from sites import BENCHMARKS

CONTEST = BENCHMARKS / "contest"
PROBLEM = (CONTEST / "problem.py").read_text()
HONEST = PROBLEM.replace("class Model(", "class ModelNew(")
UNCONFINED = ["--unconfined"] * bool(confinement.why_unavailable())


def judged(client, problem, candidates, **options):
    return client.judge(problem, candidates, unconfined=bool(UNCONFINED), **options).table().to_pylist()
