"""A farm that several users share: priorities, monitors, and workers that are run from another host."""

import dataclasses
import functools
import json
import socket
import threading
from contextlib import suppress

import psutil
import pytest
from celery import Celery
from msgspec.structs import replace

from farm import Client
from farm.client.logs import Log, read_logs
from farm.client.overview import Overview
from farm.launcher import Slot
from farm.ledger import requests, roster
from farm.render.screen import Screen
from farm.render.top import top_lines
from farm_workers.service.state import worker_record
from sites import Site, naps, until, visits, with_eight_gpus

HOST = socket.gethostname()


@pytest.fixture
def laptop(site):
    """It has the server's URL, and none of the workers' files."""
    site.call("server", "start")
    other = Site(site.folder.parent / "laptop", site.folder)
    other.env |= {"FARM_URL": site.ledger().address.url, "FARM_USER": "alice"}
    other.copy("naps.py")
    yield other
    other.close()


def listen(app, events, is_listening):
    with suppress(Exception), app.connection_for_read() as connection:  # until the server goes
        receiver = app.events.Receiver(connection, handlers={"*": events.append})
        receiver.on_consume_ready = lambda *_, **__: is_listening.set()
        for _ in receiver.itercapture(wakeup=False):
            pass


def ask_briefly(ask, ledger, questions, *rest):
    return {} if "earlier" in questions else ask(ledger, questions, *rest)


def test_a_keeper_watches_and_stops_the_workers_of_another_host(site, laptop, monkeypatch):
    with_eight_gpus(site)
    site.farm("workers", "start", "--gpus", "0,6")
    h100, a100, address = f"{HOST}-gpu0", f"{HOST}-gpu6", site.ledger().address
    app, events, is_listening = Celery(broker=address.broker_url, set_as_current=False), [], threading.Event()
    app.conf.broker_connection_max_retries = 0
    threading.Thread(target=listen, args=(app, events, is_listening), daemon=True).start()
    assert is_listening.wait(60)

    # A high run cuts into a low run's batch, at the end of a group.
    site.write("fail-1", "")
    hold = site.write("hold-2", "")
    low = laptop.submit(naps(1000, extra='gpus = "H100"'), "--priority", "low")
    until(lambda: len(visits(site)) == 2)
    urgent = naps(3, extra='gpus = "H100"').replace("start = 1, stop = 3", "start = 2001, stop = 2003")
    high = laptop.submit(urgent, "--priority", "high", env={"FARM_USER": "bob\x1b[2J"})

    top = until(lambda: "alice  nap" in (shown := laptop.call("top", "--once").stdout) and shown)
    (line,) = [line for line in top.splitlines() if line.startswith(h100)]
    assert line.split()[4:] == ["1000", "40", "2%", "busy", "alice", "nap", "sleep", "fwd", "case=2", "seconds=0.0"]
    assert "1 error, 999 pending" in top and high in top and "\x1b" not in top
    assert "case=1 seconds=0.0: RuntimeError: told to fail" in top

    # The user is that of the case in hand, even if the roster still names another run.
    stale = [replace(one, run=high, note="Installing tiny.") for one in roster.live_workers(site.ledger())]
    monkeypatch.setattr("farm.client.overview.live_workers", lambda _: stale)
    with Client(address.url) as client:
        view = Overview(client.server).read()
    wide = " ".join("\n".join(top_lines(view, Screen(200, False))).split())
    assert "alice nap sleep fwd case=2 seconds=0.0 (Installing tiny)" in wide
    narrow = "\n".join(line[:80] for line in top_lines(view, Screen(80, False), height=24))
    assert all(words in narrow for words in ("case=2", "999 pending", "left", "RuntimeError"))
    crowded = dataclasses.replace(view, runs=[*view.runs] * 12)
    assert "RuntimeError" in "".join(top_lines(crowded, Screen(80, False), height=16)[:16])

    inspect = app.control.inspect(limit=2, timeout=60)
    assert [task["args"] for task in inspect.active()[f"celery@{h100}"]] == [[f"{low}/h100/0"]]
    told = [inspect.conf(), inspect.stats(), inspect.report(), inspect.active_queues()]
    refusals = app.control.add_consumer("farm:queue:4:h100", reply=True, limit=2, timeout=60)
    assert json.dumps(refusals).count("can only be inspected") == 2
    until(lambda: {"worker-heartbeat", "task-received", "task-started"} <= {event["type"] for event in events})
    assert f"{low}/h100/0" in next(event["args"] for event in events if event["type"] == "task-received")
    assert all(len(one) == 2 for one in told) and address.options["password"] not in str([told, events])

    next_hold = site.write("hold-3", "")
    hold.unlink()
    assert [row["status"] for row in laptop.collect(high)] == ["ok"] * 3
    assert [case for case, _ in visits(site)[:5]] == [1, 2, 2001, 2002, 2003]

    # Logs, and stopping.
    assert f"{a100} | " in laptop.call("workers", "logs").stdout
    logged = laptop.call("workers", "logs", h100).stdout
    assert "ready on NVIDIA H100" in logged and "A100" not in logged
    with Client(address.url) as client, monkeypatch.context() as patch:  # as after it is stopped and started again
        patch.setattr("farm.client.logs.requests.ask", functools.partial(ask_briefly, requests.ask))
        assert "ready on" in next(read_logs(client.server, [Log(h100, worker="earlier")], 40, follow=True))[1]
    assert f"'{HOST}-gpu1' is running" in laptop.call("workers", "stop", a100, f"{HOST}-gpu1", expect=2).stderr
    assert laptop.call("workers", "stop", a100).stderr == f"Stopped {a100}.\n"
    assert "as alice@" in laptop.call("workers", "logs", f"{HOST}-supervisor").stdout
    assert [worker["name"] for worker in laptop.workers()] == [h100]

    until(lambda: any(case > 2 and case < 2000 for case, _ in visits(site)))
    site.write("hold", "")
    draining = laptop.spawn("workers", "stop", "--drain", HOST)
    until(lambda: [worker["note"] for worker in laptop.workers()] == ["draining"])
    next_hold.unlink()
    (site.folder / "hold").unlink()
    assert draining.wait(60) == 0
    assert laptop.status(low)["counts"].get("ok") == len(visits(site)) - 4  # no case that began was dropped
    until(site.runs_only_the_server)


@pytest.mark.parametrize("names", [[], [HOST]])
def test_a_waiting_run_does_not_replace_workers_that_were_stopped(site, laptop, names):
    site.write("hold-2", "")
    site.call("workers", "start", "--cpus", "1")
    laptop.write("m.toml", naps(3))
    running = laptop.spawn("run", "m.toml", "--worker-timeout", "1", env={"CUDA_VISIBLE_DEVICES": ""})
    until(lambda: len(visits(site)) == 2)
    assert "ready on" in site.call("workers", "logs", site.workers()[0]["id"]).stdout
    site.call("workers", "stop", *names)
    assert "No worker is running" in running.communicate(timeout=60)[1]
    assert running.returncode == 3 and not (laptop.home / "supervisors").exists()


def test_a_waiting_run_takes_over_from_workers_that_leave_and_fails_if_it_is_cancelled(site, laptop):
    site.write("hold-2", "")
    site.call("workers", "start", "--cpus", "1")
    laptop.write("m.toml", naps(3))
    laptop.write("hold-2", "")
    running = laptop.spawn("run", "m.toml", "-o", "out.parquet", env={"CUDA_VISIBLE_DEVICES": ""})
    until(lambda: len(visits(site)) == 2)
    psutil.Process(site.workers()[0]["pid"]).parent().terminate()  # as the end of another `farm run` does
    until(lambda: 2 in dict(visits(laptop)))
    site.call("cancel", env={"FARM_USER": "alice\r"})
    said = running.communicate(timeout=60)[1]
    assert running.returncode == 130 and "was cancelled" in said and "No worker is running" not in said
    assert [row["status"] for row in laptop.rows("out.parquet")[:2]] == ["ok", "cancelled"]


def test_a_wrong_name_does_not_list_a_whole_fleet(site, laptop):
    for number in range(30):
        roster.announce(site.ledger(), worker_record(Slot(f"id{number}", f"card{number}", None, -1), 1, "idle"))
    assert laptop.call("workers", "stop", "absent", expect=2).stderr.rstrip().endswith(" and 11 more")


def test_a_worker_whose_host_does_not_answer_is_reported(site, laptop, monkeypatch):
    monkeypatch.setattr("farm.client.remote_workers._PATIENCE_S", 0.1)
    for number in range(2):
        roster.announce(site.ledger(), worker_record(Slot(f"id{number}", "twin", None, -1), 1, "idle"))
    assert "id0 (pid 1), id1" in laptop.call("workers", "stop", "twin", expect=2).stderr
    assert "twin does not answer" in laptop.call("workers", "stop", "id0", expect=3).stderr
    assert "twin does not answer" in laptop.call("workers", "logs", "twin", expect=3).stderr
    with site.ledger().redis() as client:
        client.execute_command("ACL", "SETUSER", "default", "resetchannels")
    assert "refused a command" in laptop.call("workers", "logs", "twin", expect=3).stderr
