"""What `--dry-run` prints."""

import itertools
from collections.abc import Iterator

from farm.matrix.plan import Plan
from farm.records import parsed

_CASES_SHOWN = 20


def plan_lines(plan: Plan) -> Iterator[str]:
    yield f"{plan.cases} case{'' if plan.cases == 1 else 's'}"  # with no commas, for scripts
    cases, order = ((group, case) for group in plan.groups() for case in group.cases), plan.parameter_types.columns()
    for group, case in itertools.islice(cases, _CASES_SHOWN):
        suite, point = plan.suites[group.suite], parsed(group.params)
        params = [f"{name}={point[name]}" for name in order if name in point]
        model = [f"on {suite.gpu_model}"] if suite.gpu_model else []
        params += [f"{name}={value}" for name, value in parsed(case.config).items()]
        variant = [f"[{case.variant}]"] if case.variant else []
        yield "  " + " ".join([suite.benchmark, case.provider, case.mode, *params, *variant, *model])
    if plan.cases > _CASES_SHOWN:
        yield f"  ... and {plan.cases - _CASES_SHOWN} more"
