"""A search's next generation."""

import itertools
import random
from collections.abc import Container, Sequence

from farm.matrix.spaces import Space
from farm.search.evidence import Times, ranked

_DRAWN, _MOST_DRAWS = 2000, 20_000  # the configs that the model sees, beside those near the best
_PARENTS, _PAIRS = 8, 150
_WINNERS_OF_EACH = 2


def next_generation(
    space: Space, own: Times, neighbours: Sequence[Times], tried: Container[str], size: int, rng: random.Random
) -> list[str]:
    """`neighbours` are of other shapes or earlier runs, the nearest first. It is empty once nothing is left to try."""
    from farm.search.model import most_promising  # scikit-learn takes a second to import

    by_rank = itertools.zip_longest(*(ranked(one)[:_WINNERS_OF_EACH] for one in neighbours))
    winners = [one for one in dict.fromkeys(itertools.chain(*by_rank)) if one and one in space]
    chosen = [one for one in winners if one not in tried][: max(size // 4, 1)]
    near = (config for parent in (*ranked(own)[:_PARENTS], *winners) for config in space.near(parent, rng, _PAIRS))
    pool = dict.fromkeys([*near, *itertools.islice(space.draws(rng, tried, _MOST_DRAWS), _DRAWN)])
    untried = [one for one in pool if one not in tried and one not in chosen]
    if len(untried) < size:
        untried = list(dict.fromkeys([*untried, *itertools.islice(space.draws(rng, tried), 2 * size)]))
        untried = [one for one in untried if one not in chosen]
    return chosen + most_promising(untried, own, neighbours, size - len(chosen), rng)
