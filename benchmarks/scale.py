"""Time and memory of `farm submit` and `farm collect` at 100,000 and 1,000,000 cases, and what Redis holds.

Each case is a group of its own, which is the dearest way. The results are made up, with 30 samples and one kernel
each, and enter the ledger as a worker's do.
"""

import os
import random
import time

import farm
from farm.ledger import keys, leases, runs
from farm.ledger.connection import Ledger
from farm.records import Environment, Kernel, Result
from scratch_site import Site, scratch_site

ENVIRONMENT = Environment("host", "host-gpu0", "0", "NVIDIA H100 80GB HBM3", "GPU-" + "0" * 36)


def timed(site: Site, *arguments: str) -> tuple[float, float]:
    """Seconds, and the peak memory in MB of the command or the largest of its children."""
    started = time.perf_counter()
    _, status, usage = os.wait4(site.spawn(*arguments).pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def record_everything(ledger: Ledger, run: str) -> None:
    with ledger.redis() as client:
        while sent := client.hkeys(keys.SENT.format(run, "any")):
            lease = leases.take_lease(ledger, f"{run}/any/{int(sent[0])}", "benchmark/0", is_gpu=False)
            assert lease
            for case in range(len(lease.batch.groups)):
                result = Result(
                    "ok",
                    checked=True,
                    rel_error=random.random() / 1e3,
                    samples_us=tuple(round(random.gauss(25, 0.2), 3) for _ in range(30)),
                    host_us=43.21,
                    timer="gpu",
                    cache="cold",
                    bytes=2.0**25,
                    peak_memory_bytes=2**24,
                    compile_s=0.512,
                    kernels=(Kernel("layer_norm_forward", 25.001, 1),),
                    sm_clock_mhz=1980,
                    started_at=round(time.time(), 3),
                )
                lease.record(case, result, ENVIRONMENT)
            lease.release(finished=True)


def megabytes(ledger: Ledger) -> float:
    with ledger.redis() as client:
        return client.info("memory")["used_memory"] / 2**20


for cases in (100_000, 1_000_000):
    with scratch_site() as site:
        site.farm("server", "start")
        axes = f"case = {{ start = 1, stop = 1000 }}, seconds = {{ start = 1, stop = {cases // 1000} }}"
        bench = 'benchmark = "naps.py:nap"\nproviders = "sleep"\nwhere = "case * seconds > 0"'
        site.write("m.toml", f"[[bench]]\n{bench}\naxes = {{ {axes} }}")
        print(f"{cases:,} cases\n  submit  {{:5.1f}} s {{:4.0f}} MB".format(*timed(site, "submit", "m.toml")))
        ledger = site.ledger()
        planned = megabytes(ledger)
        (run,) = runs.run_ids(ledger)
        record_everything(ledger, run)
        assert site.status(run)["counts"] == {"ok": cases}
        print("  collect {:5.1f} s {:4.0f} MB".format(*timed(site, "collect", "out.parquet")))
        with farm.Client(ledger.address.url) as client:
            started = time.perf_counter()
            assert sum(1 for _ in client.get_run(run).rows()) == cases
        print(f"  rows()  {time.perf_counter() - started:5.1f} s")
        size = (site.folder / "out.parquet").stat().st_size / 2**20
        print(
            f"  Redis holds {planned:.0f} MB planned and {megabytes(ledger):.0f} MB finished; the file, {size:.0f} MB"
        )
