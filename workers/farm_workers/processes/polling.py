"""Waking a sleeping core can take longer than a step, so each end of the socket first looks for a moment."""

import os
import select
import socket
import time

SPIN_S = 0.01


def spin_until_readable(channel: socket.socket) -> None:
    deadline = time.perf_counter() + SPIN_S
    while not select.select([channel], [], [], 0)[0] and time.perf_counter() < deadline:
        os.sched_yield()
