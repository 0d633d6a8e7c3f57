"""Requests to a worker's supervisor, from any host. They go by Redis's channels, so nothing of them is stored.

Celery's remote control would not do: a worker that is frozen, or unhealthy from its start, does not answer it.
"""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from farm.errors import Unavailable
from farm.ledger import keys
from farm.ledger.connection import Ledger

Answer = TypeVar("Answer")

_ANSWER_S = 3.0
_PING_EVERY_S = 4


class Stop(msgspec.Struct, frozen=True, tag=True):
    """The answer is whether the worker has gone. It is safe to repeat."""

    by: str
    drain: bool


class ReadCard(msgspec.Struct, frozen=True, tag=True):
    """The answer is a `Reading`, or None for a CPU."""


class ReadLog(msgspec.Struct, frozen=True, tag=True):
    """The answer is a `LogPiece`."""

    last: int
    offset: int | None
    of_supervisor: bool


Request = Stop | ReadCard | ReadLog


def ask(
    ledger: Ledger, requests: Mapping[str, Request], kind: type[Answer], timeout: float = _ANSWER_S
) -> dict[str, Answer]:
    """Both are by worker's id. Those that do not answer in time are left out."""
    answers: dict[str, Answer] = {}
    reply_to, decode = secrets.token_hex(8), msgspec.json.Decoder(tuple[str, msgspec.Raw]).decode
    with ledger.redis() as client, client.pubsub() as replies:
        replies.subscribe(keys.REPLIES.format(reply_to))
        replies.get_message(timeout=_ANSWER_S)  # the server's confirmation
        sends = client.pipeline(transaction=False)
        for worker, request in requests.items():
            sends.publish(keys.REQUESTS.format(worker), msgspec.json.encode((worker, reply_to, request)))
        expected, deadline = sum(map(bool, sends.execute())), time.monotonic() + timeout
        while len(answers) < expected and (left := deadline - time.monotonic()) > 0:
            if message := replies.get_message(ignore_subscribe_messages=True, timeout=left):
                worker, answer = decode(message["data"])
                answers[worker] = msgspec.json.decode(answer, type=kind)
    return answers


def serve(ledger: Ledger, workers: Sequence[str], answer: Callable[[str, Request], object]) -> None:
    """For ever, through outages of the server."""
    while True:
        with suppress(Unavailable):
            _serve_until_silent(ledger, workers, answer)
        time.sleep(1)


def has_channels(ledger: Ledger) -> bool:
    """A Redis user has none unless its ACL gives them."""
    from redis.exceptions import NoPermissionError

    with ledger.redis() as client, suppress(NoPermissionError):
        client.publish(secrets.token_hex(8), "")
        return True
    return False


def _serve_until_silent(ledger: Ledger, workers: Sequence[str], answer: Callable[[str, Request], object]) -> None:
    decode = msgspec.json.Decoder(tuple[str, str, Request]).decode
    with ledger.redis() as client, client.pubsub() as requests:
        requests.subscribe(*map(keys.REQUESTS.format, workers))
        is_pinged = False
        while (message := requests.get_message(timeout=_PING_EVERY_S)) or not is_pinged:
            if is_pinged := message is None:  # after a network cut, a connection may be dead with no error
                requests.ping()
            elif message["type"] == "message":
                with suppress(msgspec.DecodeError):  # a newer farm's request
                    worker, reply_to, request = decode(message["data"])
                    if worker in workers:
                        reply = msgspec.json.encode((worker, answer(worker, request)))
                        client.publish(keys.REPLIES.format(reply_to), reply)
