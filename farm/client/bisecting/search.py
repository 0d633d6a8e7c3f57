"""Searches one line of commits, from a good end to a bad one."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from farm.analysis.bisection.narrowing import State, bounds, to_try
from farm.analysis.bisection.symptoms import (
    MOST_READINGS,
    Finding,
    Reading,
    diagnose,
    made_worse,
    near_threshold,
    symptoms_in,
)
from farm.analysis.regression.comparison import Change
from farm.analysis.regression.ratios import Limits
from farm.client.bisecting.trials import Measured, Trial, Trials, short
from farm.errors import BadInput, ExitCode, FarmError
from farm.records import RETRIED
from farm.render.bisection import spell_change
from farm.routing import model_name
from farm.text.words import cause, counted, some_of

_MOST_CONFIRMATIONS = 4
_WHEN_BETTER = {"good": "better", "bad": "not yet"}


class NoDifference(BadInput):
    """The bad end is neither slower nor broken."""


class Inconclusive(FarmError):
    """The measurements single out no commit."""

    exit_code = ExitCode.INCONCLUSIVE


@dataclass(frozen=True)
class Step:
    """Two neighbours, and what is worse in the second."""

    good: str
    bad: str
    changes: list[Change]
    is_all: bool  # whether it accounts for the whole difference between the ends


class Search:
    def __init__(
        self, trials: Trials, line: Sequence[str], limits: Limits, notify: Callable[[str], None], better: bool = False
    ) -> None:
        """With `better`, the line runs back in time, and the messages speak of what got better."""
        self._better = better
        self.symptoms: Reading = {}
        self._trials, self._line, self._limits, self._notify = trials, line, limits, notify
        self._states: dict[int, State] = {0: "good", len(line) - 1: "bad"}
        self._codes: dict[int, Hashable] = {}

    def compare_ends(self, cases: Collection[str] | None) -> None:
        """Finds the cases that differ, among these or all. From then on, only their GPU model is used."""
        ends, threshold = (self._line[0], self._line[-1]), self._limits.threshold
        trial, readings = self._trials.plan(ends, cases, self._notify), list[Reading]()
        if trial.code_of(ends[0]) == trial.code_of(ends[1]):
            raise NoDifference(
                f"the benchmarks' code is the same at {short(ends[0])} and {short(ends[1])}. If they read other files "
                "of the repository, list those in the matrix's `sources`."
            )
        while True:
            readings.append(self._trials.measure([trial], progress=True)[0].reading(*ends, self._limits))
            if symptoms := symptoms_in(readings, threshold):
                break
            if len(readings) == MOST_READINGS or not (doubtful := near_threshold(readings[-1], threshold)):
                raise self._no_difference(readings[0])
            trial = self._trials.plan(ends, doubtful)
        models = {case: model_name((one.base and one.base["gpu_name"]) or "cpu") for case, one in symptoms.items()}
        self._trials.gpu_model = next(iter(models.values()))
        self.symptoms = {case: one for case, one in symptoms.items() if models[case] == self._trials.gpu_model}
        trial = self._trials.plan(ends, self.symptoms)
        self._codes = {0: trial.code_of(ends[0]), len(self._line) - 1: trial.code_of(ends[1])}
        good, bad = map(short, ends)
        count = f"{len(self.symptoms):,} of {counted(len(readings[0]), 'case')}"
        example = spell_change(next(iter(self.symptoms.values())))
        self._notify(
            f"{good} is better than {bad} in {count}. Each line goes back from {good}, as in {example}."
            if self._better
            else f"{bad} is worse than {good} in {count}, such as {example}."
        )

    def find(self) -> Step:
        """Raises Inconclusive if no one commit can be shown to be the first bad one."""
        for _ in range(_MOST_CONFIRMATIONS):
            while numbers := to_try(self._states, self._trials.at_once(len(self.symptoms))):
                self._try(numbers)
            good, bad = bounds(self._states)
            if bad > good + 1:
                old, *suspects, new = map(short, self._line[good : bad + 1][:: -1 if self._better else 1])
                raise Inconclusive(
                    f"the change lies between {old} and {new}, and every commit "
                    f"between them was skipped: {some_of(suspects, 20)}"
                )
            if step := self._confirm(good, bad):
                return step
        raise Inconclusive(
            f"the threshold is passed near {short(self._line[bad])}, but no single commit could be confirmed. If the "
            "time changes little by little, try another --threshold; if it is noisy, raise --drift."
        )

    def _try(self, numbers: list[int]) -> None:
        trials: dict[int, Trial] = {}
        for number in numbers:
            commit = self._line[number]
            try:
                trial = self._trials.plan([self._line[0], commit], self.symptoms)
            except BadInput as problem:
                self._record(number, "skipped", str(problem).partition("\n")[0])
                continue
            code = self._codes[number] = trial.code_of(commit)
            twin = next(other for other, own in self._codes.items() if own == code)
            if twin == number:
                trials[number] = trial
            elif twin in self._states:  # otherwise it is about to be measured, which goes for both
                self._record(number, self._states[twin], f"the same code as {short(self._line[twin])}")
        readings: dict[int, list[Reading]] = {number: [] for number in trials}
        while trials:
            for number, measured in zip(list(trials), self._trials.measure(list(trials.values())), strict=True):
                readings[number].append(self._reading(measured, 0, number))
                if finding := diagnose(self.symptoms, readings[number], self._limits.threshold, self._better):
                    self._record_finding(number, finding)
                    del trials[number]

    def _confirm(self, good: int, bad: int) -> Step | None:
        """Measures both afresh, beside each other and the good end. If either comes out otherwise, that is kept."""
        found, parent = (good, bad) if self._better else (bad, good)
        self._notify(f"Confirming {short(self._line[found])} against {short(self._line[parent])}.")
        trial = self._trials.plan([self._line[number] for number in sorted({0, good, bad})], self.symptoms)
        readings: dict[int, list[Reading]] = {number: [] for number in (good, bad) if number}
        findings: dict[int, Finding] = {}
        while len(findings) < len(readings):
            (measured,) = self._trials.measure([trial])
            for number in readings.keys() - findings.keys():
                readings[number].append(self._reading(measured, 0, number))
                if finding := diagnose(self.symptoms, readings[number], self._limits.threshold, self._better):
                    findings[number] = finding
        if others := [number for number, finding in findings.items() if finding.state != self._states[number]]:
            ends = self._codes[0], self._codes[len(self._line) - 1]
            for number in (number for number in others if self._codes[number] not in ends):
                self._record_finding(number, findings[number])
            return None
        changes = made_worse(self._reading(measured, good, bad))
        if not changes:
            return None
        return Step(self._line[good], self._line[bad], changes, self._is_all(bad, readings[bad][-1]))

    def _is_all(self, number: int, reading: Reading) -> bool:
        """Whether the bad end is no worse than this commit."""
        if self._codes[number] == self._codes[len(self._line) - 1]:
            return True
        doubtful = []
        for case, symptom in self.symptoms.items():
            change = reading.get(case)
            if not symptom.interval:
                if change is None or change.verdict != "broken":
                    return False
            elif change and change.interval and symptom.interval[0] > change.interval[1] * (1 + self._limits.threshold):
                doubtful.append(case)
        if not doubtful:
            return True
        # Those two ratios are from different trials, which may differ by more than either's interval.
        (measured,) = self._trials.measure([self._trials.plan([self._line[number], self._line[-1]], doubtful)])
        rest = self._reading(measured, number, -1)
        return bool(rest) and not near_threshold(rest, self._limits.threshold)

    def _reading(self, measured: Measured, base: int, number: int) -> Reading:
        with suppress(BadInput):
            return measured.reading(self._line[base], self._line[number], self._limits)
        return {}

    def _record_finding(self, number: int, finding: Finding) -> None:
        self._record(number, finding.state, spell_change(finding.change) if finding.change else "it lacks the cases")

    def _record(self, number: int, state: State, why: str) -> None:
        """For every commit that is known to have its code."""
        twins = [other for other, code in self._codes.items() if code == self._codes.get(number)]
        self._states |= dict.fromkeys([number, *twins], state)
        good, bad = bounds(self._states)
        word = _WHEN_BETTER.get(state, state) if self._better else state
        self._notify(f"{short(self._line[number])} {word:7} {why} ({counted(bad - good, 'commit')} left)")

    def _no_difference(self, reading: Reading) -> Exception:
        good, bad, threshold = short(self._line[0]), short(self._line[-1]), self._limits.threshold
        if self._better:
            words = f"no case is fixed or over {threshold * 100:g}% faster at {good}, compared with {bad}"
            hint = ". Some are worse; leave out --better to find that commit"
        else:
            words = f"no case is broken or over {threshold * 100:g}% slower at {bad}, compared with {good}"
            hint = ". Some are better; --better turns the search around"
        words += hint * any(change.verdict in ("faster", "fixed") for change in reading.values())
        if doubtful := [change for change in reading.values() if change.verdict == "inconclusive"]:
            return Inconclusive(f"{words}. Inconclusive: {some_of(map(spell_change, doubtful), 3, '; ')}")
        if failing := [change.base for change in reading.values() if change.base and change.base["status"] in RETRIED]:
            how = f"{failing[0]['status']}, {cause(failing[0]['detail'])}".removesuffix(", ")
            words += f". {good} itself fails in {counted(len(failing), 'case')} ({how})"
        return NoDifference(words)
