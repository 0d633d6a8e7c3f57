"""Random operators, each with providers that add up in another order and providers with a planted fault."""

import random

import torch
import torch.nn.functional as F

import farm
from farm.measuring.benchmark_group import BenchmarkGroup
from farm.measuring.checking.floats import FLOORS
from farm.measuring.protocol import Failure

EPILOGUES = {
    "none": lambda y: y,
    "gelu": F.gelu,
    "relu": F.relu,
    "tanh": torch.tanh,
    "softmax": lambda y: y.softmax(-1),
    "layer_norm": lambda y: F.layer_norm(y, y.shape[-1:]),
    "cumsum": lambda y: y.cumsum(-1),
    "row_sums": lambda y: y.sum(-1),
}
SCALES = ("even", "loud_row", "loud_column", "fading_rows", "fading_tail", "fill")
RIGHT = ("permuted", "split", "fp32_inside")
FAULTS = ("dropped_tile", "shifted_index", "stale_buffer", "scale")


def verdicts(benchmark, device, mode="fwd", params=None):
    """Takes each provider through all steps, as a worker does. Gives `ok`, `unchecked` or the failure."""
    group, found = BenchmarkGroup(benchmark, params or {}, 0, device), {}
    group.find_truth(mode, is_last_try=True)
    for name in benchmark.providers:
        try:
            checked = group.check(name, mode, "{}", "gpu", "cold")
            group.sample(name, mode, "{}", 3, 0.05, lambda: 0)
            while not group.recheck(name, mode, "{}", is_timed=True).is_done:
                pass
            found[name] = "ok" if checked.checked else "unchecked"
        except Failure as failure:
            found[name] = failure
    return found


class Operator:
    """A product, an epilogue, and factors that make some of the result loud or faint."""

    def __init__(self, seed):
        chance = self._chance = random.Random(seed)
        self.m, self.n, self.k = (chance.randint(17, most) for most in (200, 200, 600))
        self.dtype = chance.choice([torch.float32, torch.float16, torch.bfloat16])
        self.epilogue, self.scales = chance.choice(list(EPILOGUES)), chance.choice(SCALES)
        self._tile = [slice(start := chance.randrange(size - 8), start + 16) for size in (self.m, self.n)]
        self._gain = 1 + chance.choice([-1, 1]) * FLOORS[self.dtype] * chance.uniform(4, 20)
        self._loud = chance.randrange(min(self.m, self.n))
        self._stale = None
        self.harmless = set(FAULTS)  # until one changes an element

    def __repr__(self):
        return f"{self.epilogue} of {self.m}×{self.k}×{self.n} in {self.dtype}, {self.scales}"

    def benchmark(self):
        made = farm.benchmark(lambda: farm.Inputs(*self._inputs()))
        made.reference("reference")(self.reference)
        for name in RIGHT:
            made.provider(name)(getattr(self, name))
        for name in FAULTS:
            made.provider(name)(lambda a, b, name=name: self._faulty(name, self.reference(a, b)))
        return made

    def reference(self, a, b):
        return self._finished(a @ b)

    def permuted(self, a, b):
        order = torch.randperm(self.k, device=a.device)
        return self._finished(a[:, order] @ b[order])

    def split(self, a, b):
        parts = [left.float() @ right.float() for left, right in zip(a.split(32, 1), b.split(32), strict=True)]
        return self._finished(sum(reversed(parts)).to(a.dtype))

    def fp32_inside(self, a, b):
        return self._finished(a.float().flip(1) @ b.float().flip(0), a.dtype)

    def _faulty(self, name, right):
        wrong, tile = right.clone(), tuple(self._tile[: right.dim()])
        if name == "dropped_tile":
            wrong[tile] = 0
        elif name == "shifted_index":
            wrong[tile] = right.roll(1, -1)[tile]
        elif name == "stale_buffer":
            self._stale = right.clone() if self._stale is None else self._stale
            wrong[tile] = self._stale[tile]
        else:
            wrong = (right.float() * self._gain).to(right.dtype)
        if not torch.equal(wrong, right):
            self.harmless.discard(name)
        return wrong

    def _inputs(self):
        return torch.randn(self.m, self.k).to(self.dtype), (torch.randn(self.k, self.n) / self.k**0.5).to(self.dtype)

    def _finished(self, y, dtype=None):
        y, dtype = EPILOGUES[self.epilogue](y), dtype or y.dtype
        matrix = y.view(self.m, -1)
        rows, columns = (torch.arange(size, device=y.device) for size in matrix.shape)
        rows = rows[:, None]
        if self.scales == "fill":
            return matrix.masked_fill((rows + columns) % 3 == 0, -1e4).view(y.shape).to(dtype)
        factors = {
            "even": torch.ones_like(rows),
            "loud_row": 1 + 499 * (rows == self._loud),
            "loud_column": 1 + 499 * (columns == self._loud),
            "fading_rows": (-7 * rows / self.m).exp(),
            "fading_tail": (-21 * (rows / self.m - 2 / 3).clamp(min=0)).exp(),
        }[self.scales]
        return (matrix * factors).view(y.shape).to(dtype)


def mistakes(seed, device):
    """The operator, the right providers that were refused, the faults that had an effect, and those that passed."""
    operator = Operator(seed)
    found = verdicts(operator.benchmark(), device)
    refused = {name: found[name] for name in ("reference", *RIGHT) if found[name] != "ok"}
    planted = [name for name in FAULTS if name not in operator.harmless]
    return operator, refused, planted, [name for name in planted if not isinstance(found[name], Failure)]
