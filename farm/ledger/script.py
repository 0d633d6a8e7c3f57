"""Puts the ledger's Lua files together into one script, with the names and numbers that they share with Python.

ARGV is an operation's name and its arguments. The reply is JSON: its value, and the tasks for the caller to publish.
"""

import functools
from collections.abc import Iterable
from pathlib import Path

from farm import routing
from farm.ledger import keys
from farm.records import ENDED, FAILED, FORMAT, STATUSES

_COUNT_FIELDS = tuple(f"count:{one}" for one in (ENDED, *STATUSES))
PROGRESS_FIELDS = ("state", "started_at", "busy_s", "batches", "cases", "calls", *_COUNT_FIELDS)
_SUMMARY_FIELDS = ("format", "heading", "priority", "worked_at", "on_gpus", *PROGRESS_FIELDS)
_FILES = ("roster", "schedule", "summaries", "ledger")  # each may use what the earlier ones define

_START = """
local call = redis.call
if redis.replicate_commands then redis.replicate_commands() end
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6
local operations, sends = {}, {}
local function split(name) return string.match(name, '([^/]+)/([^/]+)/?(.*)') end
"""
_END = """
local value = operations[ARGV[1]](unpack(ARGV, 2, ARGV[1] == 'grow' and 6 or #ARGV)) -- Lua's stack is small
return cjson.encode({value = value or false, sends = sends})
"""


def list_suffix(priority: int) -> str:
    """kombu keeps a list for each priority of a queue, under the queue's name and this."""
    return f"\x06\x16{priority}" if priority else ""


@functools.cache
def source() -> str:
    templates = {name: value for name, value in vars(keys).items() if name.isupper() and isinstance(value, str)}
    constants = {
        "keys": _table(
            f"{name.lower()} = function(...) return string.format('{template.replace('{}', '%s')}', ...) end"
            for name, template in templates.items()
        ),
        "FORMAT": FORMAT,
        "NORMAL": f"'{routing.PRIORITIES[routing.NORMAL]}'",
        "SUFFIXES": _table(f"['{number}'] = '{list_suffix(number)}'" for number in routing.PRIORITIES.values()),
        "FAILED": _table(f"{status} = true" for status in (*FAILED, "oom")),
        "SUMMARY_FIELDS": _table(map(repr, _SUMMARY_FIELDS)),
    }
    files = (Path(__file__).with_name(f"{name}.lua").read_text() for name in _FILES)
    return "".join([*(f"local {name} = {value}\n" for name, value in constants.items()), _START, *files, _END])


def _table(entries: Iterable[str]) -> str:
    return "{" + ", ".join(entries) + "}"
