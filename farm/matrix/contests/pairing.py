"""Pairs each candidate with its problem, under a name that no other of that problem has."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from farm.errors import BadInput
from farm.matrix.contests.candidates import FoundCandidate
from farm.matrix.contests.problems import FoundProblem
from farm.text.words import counted, some_of

_OF_KERNELBENCH = re.compile(r"level_(\d+)_problem_(\d+)_")


def paired(
    problems: Sequence[FoundProblem], candidates: Sequence[FoundCandidate], notify: Callable[[str], None]
) -> dict[str, list[FoundCandidate]]:
    """By problem. One that names a problem which was not given is left out, if any candidate names one that was."""
    own_files = {problem.origin.resolve() for problem in problems if problem.origin}
    candidates = [one for one in candidates if not (one.origin and one.origin.resolve() in own_files)] or candidates
    found = [(one, [problem for problem in problems if _is_for(one, problem)]) for one in candidates]
    has_named_any = any(matches and _names_a_problem(one) for one, matches in found)
    pairs, left_out = defaultdict[str, list[FoundCandidate]](list), []
    for one, matches in found:
        if has_named_any and not matches and _names_a_problem(one):
            left_out.append(one.name)
        else:
            pairs[_only(matches if len(problems) > 1 else problems, one).name].append(one)
    if left_out:
        notify(f"Leaving out {counted(len(left_out), 'candidate')} for other problems: {some_of(left_out)}")
    for problem in problems:
        if problem.number and len(levels := {_number(one)[0] for one in pairs.get(problem.name, ())} - {None}) > 1:
            raise BadInput(
                f"candidates of {len(levels)} levels have the number of {problem.name}. "
                "Put the problems in a folder that is named after their level, such as level1."
            )
    return {problem.name: list(_named_apart(pairs[problem.name])) for problem in problems if problem.name in pairs}


def _only(matches: Sequence[FoundProblem], candidate: FoundCandidate) -> FoundProblem:
    if len(matches) == 1:
        return matches[0]
    start = f"the candidate {candidate.origin or candidate.name} is for"
    if not matches and _names_a_problem(candidate):
        raise BadInput(f"{start} a problem that is not among those given")
    which = f"the problems {some_of(problem.name for problem in matches)}" if matches else "no problem"
    raise BadInput(
        f"{start} {which}. Name it as KernelBench does (level_1_problem_19_sample_0_kernel.py), "
        "or name it or its folder after its problem."
    )


def _number(candidate: FoundCandidate) -> tuple[int | None, int | None]:
    named = _OF_KERNELBENCH.match(candidate.name)
    return (int(named[1]), int(named[2])) if named else (None, None)


def _names_a_problem(candidate: FoundCandidate) -> bool:
    return bool(candidate.problem_name or _OF_KERNELBENCH.match(candidate.name))


def _is_for(candidate: FoundCandidate, problem: FoundProblem) -> bool:
    if candidate.problem_name:
        return candidate.problem_name == problem.name
    level, number = _number(candidate)
    if number is not None and problem.number:
        return problem.number in ((level, number), (None, number))
    path = (candidate.origin or Path(candidate.name)).absolute()
    return not {*path.parent.parts, path.stem}.isdisjoint(problem.folder_names)


def _named_apart(candidates: Sequence[FoundCandidate]) -> Iterator[FoundCandidate]:
    """Files that share a stem are named by as much of their paths as tells them apart."""
    namesakes = defaultdict[str, list[Path]](list)
    for one in candidates:
        namesakes[one.name] += [one.origin.resolve()] if one.origin else []
    for one in candidates:
        if not one.origin or len(files := namesakes[one.name]) == 1:
            yield one
            continue
        path = one.origin.resolve().relative_to(os.path.commonpath(files))
        shares_a_folder = len({file.parent for file in files}) < len(files)
        yield replace(one, name=str(path if shares_a_folder else path.parent / one.name))
