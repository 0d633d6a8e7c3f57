"""Made-up rows of many nights."""

from made_up import case

_DAY = 86_400_000_000


def of_night(night, provider="a", us=10.0, **columns):
    """The night's commit is its number, repeated."""
    started_at = case("a")["started_at"] + night * _DAY
    return case(
        provider, us, samples=1, run_id=f"run{night}", git_commit=f"{night:x}" * 40, started_at=started_at, **columns
    )


def nightly(nights, us=lambda night, k: 10.0, cases=3):
    return [of_night(night, us=us(night, k), params={"k": k}) for night in range(nights) for k in range(cases)]
