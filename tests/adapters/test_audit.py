import pytest

from farm.adapters.candidates.audit import Audit
from farm.measuring.protocol import Round


def timers_of(claims_us, outside_us):
    audit, outside = Audit("cuda"), iter(outside_us)
    rounds = (Round("gpu", "cold", [claim] * 10) for claim in claims_us)
    return [audit.verified(one, 10, lambda count, _: [next(outside) for _ in range(count)]).timer for one in rounds]


@pytest.mark.parametrize(
    ("claims_us", "outside_us", "timers"),
    [
        ([48, 48], [400, 170, 300], ["gpu", "gpu"]),
        ([48, 48], [*[300] * 9, 352, 305, 171], ["gpu", "gpu"]),
        ([48, 48, 48], [*[300] * 12, 469, 92, 289], ["wall", "gpu", "gpu"]),
        ([500, 500], [5000] * 15, ["wall", "wall"]),
        ([2710, 2700], [3445, *[3600] * 7, 3400], ["gpu", "gpu"]),
        ([2710, 2700, 2700], [3445, *[3600] * 13, 3363], ["gpu", "wall", "gpu"]),
        ([5000, 500, 5000, 500, 5000], [5000] * 24, ["gpu", "wall", "gpu", "wall", "wall"]),
    ],
)
def test_a_claim_stands_once_any_call_from_outside_bears_it_out(claims_us, outside_us, timers):
    assert timers_of(claims_us, outside_us) == timers
