"""The connection to the ledger: runs its operations, and turns Redis's failures into words.

Importing redis takes a tenth of a second, so that waits until a supervisor or a worker has started its children.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from farm.errors import Unavailable
from farm.ledger import script
from farm.ledger.address import Address

if TYPE_CHECKING:
    from farm.ledger.tasks import Publisher

Argument = str | bytes | int

_TIMEOUT_S = 3
_CANNOT_WRITE = "cannot write to its disk, which may be full. It takes no changes until it can."

log = logging.getLogger(__name__)


class Unreachable(Unavailable):
    """The server did not answer, as opposed to refusing."""


class Task(NamedTuple):
    ref: str  # "run/target/batch"
    route: str
    priority: int

    @classmethod
    def parse(cls, ref: str, queue: str) -> Self:
        priority, route = queue.split("/")
        return cls(ref, route, int(priority))


class Ledger:
    def __init__(self, address: Address) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self.address = address
        self._client = redis.Redis.from_url(
            address.url,
            socket_timeout=_TIMEOUT_S,
            socket_connect_timeout=_TIMEOUT_S,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )
        self._script = self._client.register_script(script.source())
        self.script_hash: str = self._script.sha

    @contextmanager
    def redis(self) -> Iterator[Any]:
        import redis

        try:
            yield self._client
        except redis.AuthenticationError:
            has_one = self.address.options.get("password")
            problem = "refused the password in the URL" if has_one else "needs a password, and the URL has none"
            raise Unavailable(f"the server at {self.address} {problem}") from None
        except (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse) as error:
            raise Unreachable(f"cannot reach the server at {self.address}: {error}") from None
        except redis.ResponseError as error:
            raise Unavailable(f"the server at {self.address} {_refusal(error)}") from None

    def call(self, operation: str, *arguments: Argument) -> Any:
        """Runs an operation of the Lua script, and publishes the tasks that it asks for."""
        with self.redis():
            reply = json.loads(self._script(args=[operation, *arguments]))
        if reply["sends"]:
            self.publish([Task.parse(ref, queue) for ref, queue in reply["sends"]])
        return reply["value"]

    def disk_problem(self) -> str | None:
        """A server that cannot write takes no heartbeats either, so its workers only seem to be gone."""
        from redis import ResponseError

        with self.redis() as client, suppress(ResponseError):
            if client.info("persistence").get("aof_last_write_status") == "err":
                return f"The server at {self.address} {_CANNOT_WRITE}"
        return None

    def close(self) -> None:
        self._client.close()
        if "_publisher" in vars(self):
            self._publisher.close()

    @cached_property
    def _publisher(self) -> "Publisher":
        from farm.ledger.tasks import Publisher

        return Publisher(self.address)

    def publish(self, tasks: list[Task]) -> None:
        from kombu.exceptions import KombuError
        from redis import RedisError

        try:
            self._publisher.publish(tasks)
        except (KombuError, RedisError, OSError) as error:
            log.info("could not publish a task, so a sweep will send it again: %s", error)


def _refusal(error: Exception) -> str:
    import redis

    if isinstance(error, redis.OutOfMemoryError) or "maxmemory" in str(error):
        return "is out of memory. Collect finished runs and remove them with `farm rm`, or raise its maxmemory."
    if "MISCONF" in str(error):
        return _CANNOT_WRITE
    if isinstance(error, redis.ReadOnlyError):
        return "is a read-only replica; name its primary."
    return f"refused a command: {str(error)[-300:]}"
