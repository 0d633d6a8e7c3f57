"""A worker's consumer, while its server is away."""

import subprocess
import sys

CONSUMING = """
import itertools, os, sys
import kombu.utils.functional, redis.connection
from farm.ledger.address import Address
from farm_workers.service.celery_app import make_app, make_controller

slept, tries = [], []
kombu.utils.functional.sleep = slept.append
connect = redis.connection.UnixDomainSocketConnection._connect

def counted(connection):
    tries.append(sum(slept))
    if sum(slept) > 600:
        print(max(later - earlier for earlier, later in itertools.pairwise(tries)), file=sys.__stdout__, flush=True)
        os._exit(0)
    return connect(connection)

redis.connection.UnixDomainSocketConnection._connect = counted
make_controller(make_app(Address(f"unix://{sys.argv[1]}")), "worker", ["cpu"], is_monitored=True).start()
"""


def test_it_tries_every_second_however_long_the_server_has_been_away(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", CONSUMING, tmp_path / "no.sock"], text=True, timeout=120)
    assert float(printed) == 1
