"""The rule for floating-point answers: an error is allowed in proportion to the truth, as a whole and locally."""

import functools
import itertools
import math
from dataclasses import dataclass, replace

import torch

from farm.measuring.checking import errors, kinks, mismatch
from farm.measuring.checking.errors import Errors
from farm.measuring.checking.lines import LINE_LEEWAY, RUN_LEEWAY, bad_lines, lines_with_bad_elements
from farm.measuring.checking.mismatch import UNWRITTEN, Mismatch
from farm.measuring.checking.updates import Update, require_rows_changed

FLOORS = {
    torch.bfloat16: 1e-2,
    torch.float16: 2e-3,
    torch.float32: 1e-5,
    torch.complex64: 1e-5,
    torch.float64: 1e-12,
    torch.complex128: 1e-12,
}
TF32_FLOOR = 1.5e-3

_CAP = 10  # times the floor: a sloppy reference must not let zeros pass
_UNRELATED = 0.3  # an error that rounding does not explain
_SAMPLE = 512
_FILL = 100  # elements this large, far above the rest, are a mask's fill


@dataclass(frozen=True)
class _Level:
    """The elements below `limit`, with the reference's own errors among them."""

    limit: float
    own: Errors
    leeway: float = 1.0


class Floats:
    """One tensor of the answer. `own` is the reference's, and `finer` the reference's on finer inputs."""

    def __init__(
        self, own: torch.Tensor, finer: torch.Tensor | None, floor: float, strictest: float = math.inf
    ) -> None:
        """`strictest` is the least tolerance that it will be asked to judge with."""
        self.truth, self.dtype = own.contiguous() if finer is None else finer.contiguous(), own.dtype
        self.is_noise = False
        self.before: torch.Tensor | None = None  # of an input that the reference changes
        self.update: Update | None = None
        self.nudged: Errors | None = None  # of a gradient through a kink: the reference's error on nudged inputs
        self._levels: list[_Level]
        self._floor, self._as_it_is = floor, None
        found = errors.measure(own, self.truth)
        if finer is not None and 2 * max(found.relative, found.beyond_limit) > min(_CAP * floor, strictest):
            # The reference rounds badly, or computes something else on finer inputs. Either result may be matched.
            typical = _typical_error(found)
            as_it_is = Floats(own, None, min(max(2 * floor, 2 * typical * (typical < _UNRELATED)), _CAP * floor))
            if found.beyond_limit > _CAP * floor:  # the finer result does not even fit the dtype
                self.truth, self._floor, found = as_it_is.truth, as_it_is._floor, as_it_is._levels[0].own
            else:
                self._as_it_is, self.is_noise = as_it_is, LINE_LEEWAY * found.largest < found.worst < math.inf
        self.sample = _sample(self.truth)
        self._levels = [_Level(math.inf, found)]
        while level := self._quieter_level(own):
            self._levels.append(level)

    def allow_for_kinks(self, nudged: torch.Tensor) -> None:
        found = errors.measure(nudged, self.truth)
        if self._floor < found.relative < math.inf:
            self.nudged = errors.worse_of(self.nudged, found) if self.nudged else found

    def allow_for_rounding(self, rounded: torch.Tensor) -> None:
        """Another result that is right. Its errors count as the reference's own."""
        level, found = self._levels[0], errors.measure(rounded.to(self.dtype), self.truth)
        if math.isfinite(found.relative) and found.unit == level.own.unit:
            self._levels[0] = replace(level, own=errors.worse_of(level.own, found))

    def widest_gap(self, tolerance: float | None) -> float:
        """No element that is further than this from the truth can pass."""
        most = max(self.allowed, tolerance or 0) * (self._levels[0].own.largest or 1) + errors.slack_of(self.dtype)
        return math.inf if self._as_it_is else 2 * most

    @property
    def may_be_all_nan(self) -> bool:
        """The reference's own result."""
        own = self._levels[0].own
        return not own.largest or not math.isfinite(own.relative)

    @property
    def allowed(self) -> float:
        return self._allowed_at(self._levels[0])

    def judge(self, actual: torch.Tensor, tolerance: float | None) -> float:
        """Returns the relative error, or raises a mismatch."""
        verdict = self._verdict(actual.detach(), tolerance)
        if isinstance(verdict, _Objection) and self.nudged and tolerance is None:
            found = errors.measure(actual, self.truth)
            is_explained = kinks.explains(self.nudged, found, actual.detach(), self.truth, self._floor)
            verdict = found.relative if is_explained else verdict
        if isinstance(verdict, _Objection):
            raise _located(verdict, actual.detach())
        if self.before is not None and tolerance is None:
            require_rows_changed(actual.detach(), self.before, self.truth)
        if self.update and tolerance is None:
            self.update.judge(actual)
        return verdict

    def passes(self, actual: torch.Tensor, tolerance: float | None) -> bool:
        return not isinstance(self._verdict(actual, tolerance), _Objection)

    def _verdict(self, actual: torch.Tensor, tolerance: float | None) -> "float | _Objection":
        if self.is_noise and actual.abs().max() <= LINE_LEEWAY * self._levels[0].own.worst:
            return 0.0
        largest = 0.0
        for level in self._levels:
            verdict = self._verdict_at(level, actual, tolerance)
            if isinstance(verdict, _Objection):
                return self._as_it_is._verdict(actual, tolerance) if self._as_it_is else verdict
            largest = max(largest, verdict)
        return largest

    def _quieter_level(self, own: torch.Tensor) -> _Level | None:
        """If a few sizes stand far above all others, as a mask's fill does, the others get a scale of their own."""
        loudest = self._levels[-1].own.largest
        if any(loudest / 16 < abs(value) < loudest / 4 for value in self.sample):
            return None
        quiet = [abs(value) for value in self.sample if 0 < abs(value) < loudest / 4]
        gap = 16 if len(quiet) >= 16 else 256  # a few elements may all be small by chance
        if len(quiet) < 4 or max(quiet) > loudest / gap or errors.reaches(self.truth, loudest / gap, loudest / 4):
            return None
        found = errors.measure(own, self.truth, loudest / 4)
        is_noise = found.largest < 1e-5 * min(loudest, 1) or found.relative > _CAP * self._floor
        if is_noise or found.largest > loudest / gap:
            return None
        return _Level(loudest / 4, found, 1 if loudest >= _FILL else LINE_LEEWAY)

    def _allowed_at(self, level: _Level) -> float:
        return min(max(2 * level.own.relative, self._floor), _CAP * self._floor)

    def _verdict_at(self, level: _Level, actual: torch.Tensor, tolerance: float | None) -> "float | _Objection":
        allowed = in_norm = self._allowed_at(level) if tolerance is None else tolerance
        if tolerance is None:  # a few elements that flip in the reference excuse no error in all of them
            in_norm = min(allowed, max(3 * level.own.norm_ratio, self._floor))
        found = errors.measure(actual, self.truth, level.limit)
        objection = functools.partial(_Objection, self.truth, min(level.limit, torch.finfo(self.dtype).max), allowed)
        if not math.isfinite(found.relative):
            return objection(f"differs from the reference in where it is NaN or infinite ({UNWRITTEN})", None, math.inf)
        if found.beyond_limit > LINE_LEEWAY * allowed:
            return objection("differs from the reference in its largest elements", found.beyond_limit, math.inf)
        for error, most in ((found.relative, level.leeway * allowed), (found.norm_ratio, level.leeway * in_norm)):
            if error > most:
                apart = f", apart from its elements over {level.limit:.3g}" if level.limit < math.inf else ""
                reason = f"has a relative error of {error:.3g}{apart}, and {most:.3g} is allowed"
                if actual.is_cuda and actual.dtype == torch.float32 and most < 1e-4 < error < 3e-3:
                    reason += " (TF32, the default of tl.dot, gives errors of this size)"
                return objection(reason, error, min(most * (found.largest or 1), found.worst / 2))
        if (
            found.worst_line > RUN_LEEWAY * allowed
            and not self._is_even_vector(found, allowed)
            and (line := self._worst_line(level, found, allowed))
        ):
            name, error, among = line
            reason = f"has a relative error of {error:.3g} within one {name}, though {found.relative:.3g} as a whole"
            return objection(reason, error, 0, among)
        return found.relative

    def _is_even_vector(self, found: Errors, allowed: float) -> bool:
        """Whether no element can be too far off for the median's size. It spares the search, as some are near zero."""
        sizes = sorted(abs(one) for one in self.sample if abs(one) <= found.largest) if found.rows == 1 else []
        return bool(sizes) and found.worst < RUN_LEEWAY * allowed * sizes[len(sizes) // 4]

    def _worst_line(self, level: _Level, found: Errors, allowed: float) -> tuple[str, float, torch.Tensor] | None:
        """Whether it is a row or a column, its error, and a flat mask of all such lines."""
        rows, columns = found.rows, found.squares.shape[1] - found.rows
        norms = (*found.squares.sqrt(), level.own.squares[0].sqrt() * (level.own.unit / found.unit))
        rules = ((bad_lines, norms), (lines_with_bad_elements, (*found.peaks, level.own.peaks[0])))
        sides = (("row", slice(rows), columns), ("column", slice(rows, None), rows))
        for (rule, (error, size, own)), (name, lines, length) in itertools.product(rules, sides):
            underflow = torch.finfo(self.dtype).tiny * (math.sqrt(length) / found.unit if rule is bad_lines else 1)
            counted = error[lines] * (error[lines] > underflow)
            bad = rule(counted, size[lines], own[lines], allowed, length)
            if bad.any():
                among = (bad[:, None] if name == "row" else bad).expand(rows, columns).reshape(-1)
                return name if length > 1 else "element", (error[lines] / size[lines])[bad].max().item(), among
        return None


@dataclass(frozen=True)
class _Objection:
    """Bad elements are off by at least `threshold`, and by more than is allowed for their own size."""

    truth: torch.Tensor
    limit: float
    allowed: float
    reason: str
    error: float | None
    threshold: float
    among: torch.Tensor | None = None


def _located(objection: _Objection, actual: torch.Tensor) -> Mismatch:
    masks, worst, start = [], (-1.0, 0), 0
    for off, size, beyond in errors.differences(actual, objection.truth, objection.limit):
        off = off.nan_to_num(math.inf, math.inf)
        off = off if beyond is None else off.masked_fill(beyond > LINE_LEEWAY * objection.allowed, math.inf)
        off = off if objection.among is None else off * objection.among[start : start + len(off)]
        masks.append((off >= objection.threshold) & (off > objection.allowed * size))
        worst = max(worst, (off.max().item(), start + int(off.argmax())), key=lambda pair: pair[0])
        start += len(off)
    return mismatch.located(objection.reason, objection.error, torch.cat(masks), worst[1], actual, objection.truth)


def _typical_error(found: Errors) -> float:
    ratios = (found.squares[0, : found.rows] / found.squares[1, : found.rows]).nan_to_num(0.0, math.inf)
    return math.sqrt(ratios.cpu().median().item())


def _sample(tensor: torch.Tensor) -> list[complex]:
    """At random places, since a stride could keep step with a mask."""
    return (
        tensor.take(_places(tensor.device) % tensor.numel()) if tensor.numel() > _SAMPLE else tensor.view(-1)
    ).tolist()


@functools.cache
def _places(device: torch.device) -> torch.Tensor:
    return torch.randint(2**62, (_SAMPLE,), generator=torch.Generator().manual_seed(0), device="cpu").to(device)
