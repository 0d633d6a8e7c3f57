"""A Redis URL. Its text form never holds the password."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

from farm.errors import BadInput


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        address = cls(re.sub(r"^redis\+socket:", "unix:", text.strip()))
        try:
            # An unescaped / ? or # ends the authority early, which would show the password as a host or a path.
            parts = urlsplit(address.url)
            valid = "@" not in parts.query + parts.fragment
            # redis-py would take database 0 for a path that is no number.
            valid &= parts.scheme == "unix" or bool(re.fullmatch(r"/?[0-9]*/?", parts.path))
            valid &= bool(address.options.keys() & {"host", "path"})
        except ValueError:
            valid = False
        if not valid:
            raise BadInput(
                "cannot read the server's URL. Write redis://:PASSWORD@HOST:PORT/0, rediss://... or unix:///PATH, "
                "with special characters in the password percent-encoded."
            )
        return address

    @property
    def options(self) -> dict[str, Any]:
        from redis.connection import parse_url

        return dict(parse_url(self.url))

    def __str__(self) -> str:
        options = self.options
        if "path" in options:
            return f"unix://{options['path']}"
        return f"{urlsplit(self.url).scheme}://{self._host_and_port()}/{options.get('db', 0)}"

    @property
    def broker_url(self) -> str:
        options = self.options
        user, password = (quote(options.get(part) or "", safe="") for part in ("username", "password"))
        login = f"{user}:{password}@" if password else ""
        if "path" in options:
            return f"redis+socket://{login}{quote(options['path'])}?virtual_host={options.get('db', 0)}"
        return f"redis://{login}{self._host_and_port()}/{options.get('db', 0)}"

    @property
    def broker_tls(self) -> dict[str, Any] | None:
        """Left to itself, Celery would not verify the server's certificate."""
        if urlsplit(self.url).scheme != "rediss":
            return None
        given = {name: value for name, value in self.options.items() if name.startswith("ssl_")}
        return {"ssl_cert_reqs": "required", "ssl_check_hostname": True} | given

    def _host_and_port(self) -> str:
        host = self.options["host"]
        return f"{f'[{host}]' if ':' in host else host}:{self.options.get('port', 6379)}"
