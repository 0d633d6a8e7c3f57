"""Results that are judged after their round. With no GPU, the checksum's kernel runs in the interpreter."""

import ctypes
import itertools

import pytest
import torch

import farm
from farm.measuring.benchmark_group import BenchmarkGroup
from farm.measuring.checking import fused
from farm.measuring.compat import torch_internals
from farm.measuring.devices import Device
from farm.measuring.protocol import Failure
from farm.measuring.timing.timers import WallTimer

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU, test_verdicts.py runs the real thing")

SIZE = 4096 + 7  # a whole block of words, and a rest


class Interpreted:
    """Takes addresses, as the compiled kernel does."""

    def __getitem__(self, grid):
        def launch(address, sums, spare, size, call, *others, stream):
            slots = fused.MOST_DEFERRED if call >= 0 else fused._PROGRAMS
            tensors = at(address, size), at(sums, 8 * slots).view(torch.int64), at(spare or address, size)
            fused._weigh_words[grid](*tensors, size, call, *others)

        return launch


def at(address, size):
    return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)


class Queueing(WallTimer):
    queues = True
    overlaps = False

    def take(self, call, count, seconds):
        self.is_racing = self.overlaps and self.queues
        taken = super().take(call, count, seconds)
        if not self.is_racing:
            return taken
        self.is_racing, self.queues, self.may_have_overlapped = False, False, True
        return super().take(call, count, seconds)


class Card(Device):
    torch_device = torch.device("cpu")

    def __init__(self):
        self.timer = Queueing(None, "cold")
        self.waits = 0

    def make_timer(self, timer, cache):
        return self.timer

    def wait(self):
        self.waits += 1


@pytest.fixture
def card(monkeypatch):
    card, sums = Card(), torch.empty(fused._MOST_TENSORS * fused._PROGRAMS, dtype=torch.int64)
    monkeypatch.setattr(fused, "suits", lambda actual, truth: False)
    monkeypatch.setattr(fused, "_is_compiled_for", lambda tensor: True)
    monkeypatch.setattr(fused, "_digest_kernel", Interpreted)
    monkeypatch.setattr(fused, "_on_host", lambda *_: sums)
    monkeypatch.setattr(torch_internals, "synchronize", card.wait)
    monkeypatch.setattr(torch_internals, "current_stream", lambda: 0)
    with torch.enable_grad():
        yield card


def checked(card, provider, reference=lambda x: 2 * x, mode="fwd"):
    benchmark = farm.benchmark(lambda: farm.Inputs(torch.randn(SIZE, requires_grad=mode != "fwd")))
    benchmark.reference("torch")(reference)
    benchmark.provider("ours")(provider)
    group = BenchmarkGroup(benchmark, {}, 0, card)
    group.find_truth(mode, is_last_try=True)
    group.check("ours", mode, "{}", "gpu", "cold")
    return group


def sample(group, count=10, mode="fwd"):
    return group.sample("ours", mode, "{}", count, 60, lambda: 0)


def refusal(group, mode="fwd"):
    with pytest.raises(Failure) as raised:
        sample(group, mode=mode)
    assert raised.value.status == "wrong"
    assert raised.value.detail.startswith("right at first, but not in a timed call")
    return raised.value.detail


def judged(group, mode="fwd"):
    return group._rivals["ours", mode, "{}"][0]._judge.count


def spoiled_at(number, spoil, compute=lambda x: 2 * x):
    calls = itertools.count()
    return lambda x: spoil(compute(x)) if next(calls) == number else compute(x)


def with_added(index, amount):
    return lambda y: y.index_add(0, torch.tensor([index]), torch.tensor([amount]))


def test_a_round_of_equal_results_takes_no_more_waits_than_a_round_of_two(card):
    waits = []
    for count in (2, 12):
        group = checked(card, lambda x: x + x)
        card.waits = 0
        sample(group, count)
        waits.append(card.waits)
        assert judged(group) == 1 + count
    assert waits[0] == waits[1]


@pytest.mark.parametrize("number", [1, 4, 9, 10])
@pytest.mark.parametrize("index", [17, SIZE - 1])
def test_one_wrong_element_in_one_call_is_found_and_named(card, number, index):
    assert f"[{index}]" in refusal(checked(card, spoiled_at(number, with_added(index, 50.0))))


def test_calls_after_one_that_rounds_otherwise_do_not_count_and_later_ones_are_judged_in_full(card):
    group = checked(card, spoiled_at(4, with_added(3, 1e-6)))
    sample(group)
    assert judged(group) == 1 + 4 + 1  # the first call, those up to the one that differs, and the last
    sample(group, 5)
    assert judged(group) == 6 + 5


def test_a_kept_buffer_that_is_not_written_again_is_wrong(card):
    kept, calls = torch.empty(SIZE), itertools.count()
    group = checked(card, lambda x: kept if next(calls) == 3 else torch.mul(x, 2, out=kept))
    assert "every call must write all of it" in refusal(group)


def test_two_outputs_that_change_places_are_wrong(card):
    def both(x):
        return 2 * x, 3 * x

    assert "output[0]" in refusal(checked(card, spoiled_at(5, lambda pair: pair[::-1], both), both))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 2 * (2 * x,),
        lambda x: ((y := 2 * x), y[:8]),
        lambda x: (x, 2 * x),
        lambda x: (2 * x)[::2],
        lambda x: (2 * x)[:4096].view(64, 64).T,
        lambda x: (x.sum(), None, {"signs": x > 0}),
        lambda x: x.mul_(2),
    ],
)
def test_right_results_of_any_form_are_all_judged_right(card, function):
    group = checked(card, function, function)
    sample(group)
    assert judged(group) == 11


def test_a_wrong_gradient_in_one_call_is_found(card):
    group = checked(card, spoiled_at(3, lambda y: 1.5 * y), mode="fwd_bwd")
    assert "gradient of input" in refusal(group, "fwd_bwd")


def test_results_of_a_round_that_overlapped_are_not_held_against_a_provider(card):
    card.timer.overlaps, card.timer.is_racing = True, False
    group = checked(card, lambda x: torch.full_like(x, torch.nan) if card.timer.is_racing else 2 * x)
    assert len(sample(group).samples_us) == 10
    assert judged(group) == 11
