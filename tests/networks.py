"""Two ways to put a network that can be cut between a server and its workers, all on this machine."""

import os
import socket
import subprocess
import threading
from contextlib import suppress


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Relay:
    """Forwards a loopback port. A cut swallows data in silence, and its connections never work again."""

    def __init__(self, target_port):
        self.is_cut = False
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                dead = threading.Event()
                for end in (near, far):  # before a pump can close it, which would end this loop
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for source, sink in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=(source, sink, dead), daemon=True).start()

    def _pump(self, source, sink, dead):
        with suppress(OSError):
            while data := source.recv(2**16):
                if self.is_cut:
                    dead.set()
                if not dead.is_set():
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


class Relays:
    def __init__(self, hosts):
        port = free_port()
        self.bind = f"127.0.0.1:{port}"
        self.server_prefix = ()
        self._relays = [Relay(port) for _ in range(hosts)]

    def address(self, host):
        return f"127.0.0.1:{self._relays[host].port}"

    def prefix(self, host, hidden):
        return ()

    def set_cut(self, host, is_cut):
        self._relays[host].is_cut = is_cut

    def close(self):
        for relay in self._relays:
            relay.close()


class Namespaces:
    """The server and each host in a network namespace of its own, on one bridge. It needs root."""

    bind = "10.77.0.1:6379"

    def __init__(self, hosts):
        self._hub, *self._hosts = (f"farm-{os.getpid()}-{number}" for number in range(hosts + 1))
        self.server_prefix = ("ip", "netns", "exec", self._hub)
        for name in (self._hub, *self._hosts):
            self._ip(f"netns add {name}")
            self._ip(f"-n {name} link set lo up")
        self._ip(f"-n {self._hub} link add hub up type bridge")
        self._ip(f"-n {self._hub} address add 10.77.0.1/24 dev hub")
        for host, name in enumerate(self._hosts):
            self._ip(f"-n {self._hub} link add host{host} up master hub type veth peer name wire netns {name}")
            self._ip(f"-n {name} address add 10.77.0.{host + 2}/24 dev wire")
            self._ip(f"-n {name} link set wire up")

    def address(self, host):
        return self.bind

    def prefix(self, host, hidden):
        """The host has a name of its own too, and an empty folder where the submitter's files are."""
        script = 'hostname "$0" && mount -t tmpfs none "$1" && shift && exec "$@"'
        return ("ip", "netns", "exec", self._hosts[host], "unshare", "-mu", "sh", "-c", script, f"host{host}", hidden)

    def set_cut(self, host, is_cut):
        self._ip(f"-n {self._hub} link set host{host} {'nomaster' if is_cut else 'master hub'}")

    def close(self):
        for name in (self._hub, *self._hosts):
            self._ip(f"netns delete {name}")

    def _ip(self, command):
        subprocess.run(["ip", *command.split()], check=True)
