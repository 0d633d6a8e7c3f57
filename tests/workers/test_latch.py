import subprocess
import sys

UNDER_A_HAIL_OF_SIGNALS = """
import signal, threading
from farm_workers.service.latch import Latch

latch = Latch()
assert not latch.wait(0.01)
waiters = [threading.Thread(target=latch.wait) for _ in range(3)]
for waiter in waiters:
    waiter.start()
signal.signal(signal.SIGALRM, lambda *_: latch.set())
signal.setitimer(signal.ITIMER_REAL, 0.01, 1e-4)
assert latch.wait()
for _ in range(100_000):
    latch.set()
signal.setitimer(signal.ITIMER_REAL, 0)
"""


def test_a_signal_handler_can_set_it_at_any_moment_and_every_waiter_wakes():
    subprocess.run([sys.executable, "-c", UNDER_A_HAIL_OF_SIGNALS], timeout=60, check=True)
