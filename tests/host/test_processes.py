import subprocess

import psutil

from farm.host.processes import kill_descendants
from sites import until


def test_a_descendant_that_ends_by_itself_spares_no_other(monkeypatch):
    with subprocess.Popen(["sh", "-c", "sleep 60 & setsid sleep 60 & wait"]) as shell:
        first, second = until(lambda: len(found := psutil.Process(shell.pid).children()) == 2 and found)
        first.kill()
        first.wait()
        monkeypatch.setattr(psutil.Process, "children", lambda *_, **__: [first, second])  # as listed just before
        kill_descendants(shell.pid)
        shell.wait(timeout=30)
    assert not second.is_running()
