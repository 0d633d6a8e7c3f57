"""What `--dry-run` prints."""

import itertools
from collections.abc import Iterator

from farm.matrix.plan import Plan
from farm.records import parsed
from farm.text.escaping import plain
from farm.text.words import counted

_CASES_SHOWN = 20


def plan_lines(plan: Plan) -> Iterator[str]:
    scripts = [suite for suite in plan.suites if suite.is_script]
    known = plan.cases - sum(len(suite.variants) or 1 for suite in scripts)
    if known:
        yield from _case_lines(plan, known)
    if searched := plan.searched_points():
        yield f"That is the first generation. The search adds more, for {counted(len(searched), 'shape')}."
    if scripts:
        yield f"{counted(len(scripts), 'script')}, whose timed calls become cases as they are made"
        yield from (plain(f"  {(suite.location or '').rpartition(':')[0]}") for suite in scripts)


def _case_lines(plan: Plan, count: int) -> Iterator[str]:
    yield f"{count} case{'' if count == 1 else 's'}"  # with no commas, for programs to read
    groups = (group for group in plan.groups() if not plan.suites[group.suite].is_script)
    cases, order = ((group, case) for group in groups for case in group.cases), plan.parameter_types.columns()
    for group, case in itertools.islice(cases, _CASES_SHOWN):
        suite, point = plan.suites[group.suite], parsed(group.params)
        params = [f"{name}={point[name]}" for name in order if name in point]
        model = [f"on {suite.gpu_model}"] if suite.gpu_model else []
        params += [f"{name}={value}" for name, value in parsed(case.config).items()]
        variant = [f"[{case.variant}]"] if case.variant else []
        yield "  " + " ".join([suite.benchmark, case.provider, case.mode, *params, *variant, *model])
    if count > _CASES_SHOWN:
        yield f"  ... and {count - _CASES_SHOWN} more"
