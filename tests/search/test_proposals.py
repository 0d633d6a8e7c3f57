"""Spaces, and what the model makes of results."""

import itertools
import json
import math
import random
import tomllib
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from farm.matrix.axes import parse_axis
from farm.matrix.spaces import Dimension, Space, Spaces, generation_size
from farm.matrix.text import Place
from farm.parameters import Parameter
from farm.records import Result, canonical_json
from farm.search.evidence import times_of
from farm.search.proposals import next_generation

PLACE = Place(Path("matrix.toml"), "")
TILES = {name: {"start": 1, "stop": 512, "factor": 2} for name in "mnk"} | {"group": {"start": 1, "stop": 1000}}


def space_of(axes, where=None):
    parsed = [parse_axis(key, value, PLACE) for key, value in axes.items()]
    parameters = {name: Parameter(name) for axis in parsed for name in axis.names}
    spaces = Spaces({"p": [Dimension.of(axis, parameters, is_listed=False) for axis in parsed]}, where=where)
    return Space(spaces, spaces.filter(PLACE), {}, "p", "fwd")


def time_of(text):
    """The best tile is the largest that fits."""
    m, n, k, group = map(json.loads(text).get, ("m", "n", "k", "group"))
    if m * n * k > 2**15:
        return None
    return 1 + 64 / m + 64 / n + 8 / k + abs(math.log(group / 100)) / 5


def test_draws_give_each_allowed_config_once():
    space = space_of({"a,b": [[1, 2], [3, 4], [1, 2]], "c": {"start": 1, "stop": 2000, "factor": 1.001}}, "c < 20 * a")
    drawn = list(space.draws(random.Random(0)))
    assert sorted(drawn) == sorted(
        canonical_json({"a": a, "b": a + 1, "c": c}) for a in (1, 3) for c in range(1, 20 * a)
    )
    assert all(one in space for one in drawn) and all(one in space for one in space.near(drawn[0], random.Random(0), 9))
    assert not any(canonical_json(one) in space for one in ({"a": 1, "b": 4, "c": 1}, {"a": 1, "b": 2}))


def test_a_hundred_tries_come_close_in_a_million_and_learn_what_does_not_fit():
    space, rng = space_of(TILES), random.Random(0)
    tried = {config: time_of(config) for config in itertools.islice(space.draws(rng), 20)}
    for _ in range(5):
        tried |= {config: time_of(config) for config in next_generation(space, tried, [], tried, 20, rng)}
    assert space.size == 10**6 and len(tried) == 120
    assert min(filter(None, tried.values())) < 1.05 * 4
    assert sum(time is not None for time in list(tried.values())[-40:]) >= 20

    winner = min(tried, key=lambda config: tried[config] or math.inf)
    unlucky = {config: None for config in tried if not tried[config]}
    assert next_generation(space, unlucky, [tried], unlucky, 4, rng)[0] == winner


@pytest.mark.parametrize("seed", range(3))
def test_a_recorded_matmul_is_tuned_in_a_twentieth_of_its_space(seed):
    folder = Path(__file__).parents[2] / "benchmarks" / "searching"
    (table,) = tomllib.loads((folder / "spaces" / "matmul.toml").read_text())["bench"]
    shape = [("provider", "=", "triton"), ("params", "=", '{"k":2048,"m":2048,"n":2048}')]
    rows = pq.read_table(folder / "recordings" / "matmul.parquet", filters=shape).to_pylist()
    recorded = {row["config"]: row["median_us"] for row in rows}
    space, rng, size = space_of(table["tune"]["triton"], table["where"]), random.Random(seed), generation_size(78)
    tried = {config: recorded[config] for config in itertools.islice(space.draws(rng), size)}
    while count := min(size, 78 - len(tried)):
        tried |= {config: recorded[config] for config in next_generation(space, tried, [], tried, count, rng)}
    assert min(filter(None, tried.values())) <= 1.02 * min(filter(None, recorded.values()))


@pytest.mark.parametrize(
    ("cases", "workers", "size"), [(9, 1, 3), (100, 1, 16), (156, 1, 20), (1000, 1, 32), (300, 8, 64), (1, 1, 1)]
)
def test_a_generation_fills_a_hosts_compilers_but_leaves_the_model_its_turns(cases, workers, size):
    assert generation_size(cases, workers) == size


def test_a_sharp_limit_is_not_tried_again_and_again():
    def time_at(text):
        config = json.loads(text)
        return None if config["a"] > 60 else 600 - 5 * config["a"] + abs(config["c"] - 20)

    space, failures = space_of({"a": {"start": 1, "stop": 100}, "c": {"start": 0, "stop": 99}}), 0
    for rng in map(random.Random, range(3)):
        tried = {config: time_at(config) for config in itertools.islice(space.draws(rng), 16)}
        for _ in range(4):
            tried |= {config: time_at(config) for config in next_generation(space, tried, [], tried, 16, rng)}
        failures += list(tried.values())[16:].count(None)
    assert failures < 0.4 * 3 * 64  # as random draws would have


def test_only_checked_times_count_and_models_are_compared_through_the_baseline():
    def timed(us, checked=True):
        return Result("ok", checked=checked, samples_us=(us,), baseline_us=10.0 * us**2)

    results = [("a", timed(1.0), "H100"), ("b", timed(0.5, False), "H100"), ("c", Result("wrong"), "H100")]
    assert times_of(results) == {"a": 1.0, "b": None, "c": None}
    assert times_of([*results, ("d", timed(2.0), "A100")]) == {"a": 0.1, "b": None, "c": None, "d": 0.05}
