"""A server that other hosts reach: passwords and TLS."""

import subprocess

import psutil
import pytest
import redis

from farm.errors import BadInput
from farm.ledger.address import Address
from networks import free_port
from sites import Site, naps, until

NOSY = """
import farm, os
@farm.benchmark
def nosy():
    print(os.environ)
    raise RuntimeError(str(os.environ)[-2500:] + os.environ.get("FARM_URL", ""))
nosy.provider("any")(print)
"""


def test_workers_that_join_their_own_hosts_server_by_its_url_restart_it(site):
    url = site.farm("server", "start", "--bind", f"127.0.0.1:{free_port()}").stdout.split()[0].removeprefix("FARM_URL=")
    site.farm("workers", "start", "--cpus", "1", env={"FARM_URL": url})
    before = (pid_file := site.home / "server" / "redis.pid").read_text()
    psutil.Process(int(before)).kill()
    until(lambda: pid_file.read_text() not in ("", before))
    site.call("server", "stop")
    assert "workers wait for it" in site.call("workers", "list").stderr


def test_the_printed_line_joins_a_worker_and_the_password_shows_nowhere(site, redis_program):
    port = free_port()
    site.farm("server", "start")
    setting, *command = site.farm("server", "start", "--bind", f"127.0.0.1:{port}").stdout.split()
    url = setting.removeprefix("FARM_URL=")
    password = Address(url).options["password"]
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(host="127.0.0.1", port=port).ping()
    other = Site(site.folder.parent / "other", redis_program)
    try:
        started = other.farm(*command[1:], "--cpus", "1", "--url", url)
        site.write("nosy.py", NOSY)
        (row,) = site.collect(site.submit('[[bench]]\nbenchmark = "nosy.py:nosy"'))
        assert "RuntimeError" in row["detail"]
        wrong = other.farm("status", env={"FARM_URL": url.replace(password, password + "x")}, expect=3)
        assert "refused the password" in wrong.stderr
        assert "the URL has none" in other.call("status", "--url", f"redis://127.0.0.1:{port}", expect=3).stderr
        arguments = [process.cmdline() for process in site.processes() + other.processes()]
        site.farm("server", "stop")
        down = other.farm("--url", url, "status", expect=3)
        logs = [path.read_text() for home in (site.home, other.home) for path in home.rglob("*.log")]
        assert password not in str([started.stderr, row, wrong.stderr, down.stderr, arguments, logs, site.workers()])
        site.farm("server", "stop")
        assert f"add --bind 127.0.0.1:{port}" in site.farm("server", "start").stderr
    finally:
        other.close()


@pytest.mark.parametrize(
    "url",
    ["localhost:6379", "http://:secret@host", "redis://:secret/x@host", "redis://:1#secret@h", "redis://:secret@h/db1"],
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(BadInput) as caught:
        Address.parse(url)
    assert "secret" not in str(caught.value)


def test_tls_works_and_verifies_the_server(site, redis_program):
    port, key, certificate = free_port(), site.folder / "key.pem", site.folder / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    options = f"--port 0 --bind 127.0.0.1 --tls-port {port} --tls-auth-clients no --requirepass p@ss/word"
    files = ["--tls-key-file", key, "--tls-cert-file", certificate]
    server = subprocess.Popen([redis_program, *options.split(), *files], cwd=site.folder, stdout=subprocess.DEVNULL)
    try:
        url = f"rediss://:p%40ss%2Fword@127.0.0.1:{port}/2"
        until(lambda: "CERTIFICATE_VERIFY_FAILED" in site.farm("status", "--url", url, expect=3).stderr)
        assert Address(url).broker_tls["ssl_cert_reqs"] == "required"
        site.env["FARM_URL"] = f"{url}?ssl_ca_certs={certificate}"
        site.env["CELERY_BROKER_URL"] = "memory://"
        site.copy("naps.py")
        site.write("m.toml", naps(3))
        assert "3 ok" in site.farm("run", "m.toml", "--cpus", "1").stdout
    finally:
        server.kill()
        server.wait()
