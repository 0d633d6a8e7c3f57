"""Keeps passwords and tokens out of benchmarks' processes and of the files that users share."""

import functools
import itertools
import os
import re
import shlex
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

if TYPE_CHECKING:  # a measuring process imports this module, and may lack msgspec
    from farm.records import Setup, Variant

HIDDEN = "***"
_OF_THE_FARM = ("FARM_URL", "FARM_PASSWORD", "FARM_ORDERS", "REDISCLI_AUTH")
_SHORTEST_SECRET = 8  # a shorter text turns up by chance
_SWITCH = re.compile(r"\d{1,3}|true|false|on|off", re.IGNORECASE)
_SECRET_NAME = re.compile("TOKEN|SECRET|KEY|PASS|CRED|AUTH", re.IGNORECASE)
# Narrower, for names that nobody wrote for farm: `num_tokens`, `key` and `passes` are common in benchmarks.
_SURELY_SECRET = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|(^|[-_])auth|(api|access|secret|private)[-_]?key|(?-i:_KEY))$",
    re.IGNORECASE,
)
_LOGIN = re.compile(r"(?<=://)[^/\s:@]*:[^/\s@]+(?=@)")
_URL = re.compile(r"""[a-z+]+://[^\s"'`<>]+""")
_USER = re.compile(r"""(?<=://)(?!git@)[^/\s"']+(?=@)""")  # a token often stands for both name and password
_QUERY = re.compile(r"""(://[^\s"'`?]+\?)[^\s"'`#)]+""")
_COMMENT = re.compile(r"(?<!\S)#.*")  # which may hold an earlier `env` or requirement
_ASSIGNMENT = re.compile(r"""([\w-]+)["']?\s*=\s*["']?([^\s"',{}]+)""")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_TOKEN_IN_PATH = re.compile(r"(?<=/)[\w=-]{16,}(?=/|$)")


def environment_for_users_code() -> dict[str, str]:
    """This process's, without the way into the farm's Redis under any name."""
    # As a word of its own, so that a password which is also part of a folder's name does not cost PATH.
    known = [re.compile(rf"(?<![\w/]){re.escape(one)}(?![\w/])") for one in _farms_passwords()]
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _OF_THE_FARM and not any(one.search(f"{value} {unquote(value)}") for one in known)
    }


def _farms_passwords() -> list[str]:
    passwords = [os.environ.get("FARM_PASSWORD", "")]
    with suppress(ValueError):
        passwords.append(unquote(urlsplit(os.environ.get("FARM_URL", "")).password or ""))
    return [one for one in passwords if len(one) >= _SHORTEST_SECRET]


def environment_for_unread_code() -> dict[str, str]:
    """Also without whatever is named like a secret, or holds a login."""
    found = environment_for_users_code().items()
    return {name: value for name, value in found if not (_SECRET_NAME.search(name) or re.search("://[^/]*@", value))}


def matrix_without_secrets(text: str) -> str:
    """A variant's `env` keeps its names, and only those values that are plain switches."""
    text = _COMMENT.sub(lambda comment: line_without_secrets(comment[0]), text)
    try:
        given = tomllib.loads(text) if any(key in text for key in ("env", "requirements", "build")) else {}
    except tomllib.TOMLDecodeError:  # several matrices in one, which cannot have variants or a setup
        return text
    if given.keys().isdisjoint(["variant", "requirements", "build"]):
        return text
    import tomlkit  # which keeps comments and layout, and takes a while to import

    document = tomlkit.parse(text)
    tables = document.get("variant", [])
    for table in (document, *(tables if isinstance(tables, list) else [tables])):
        for name, value in dict(table.get("env", {})).items():
            if not _SWITCH.fullmatch(str(value)):
                table["env"][name] = HIDDEN
        for key in table.keys() & {"requirements", "build"}:
            listed = [str(one) for one in (table[key] if isinstance(table[key], list) else [table[key]])]
            hidden = [_without_secrets_of(one, one, ()) for one in listed]
            if hidden != listed:
                table[key] = hidden if isinstance(table[key], list) else hidden[0]
    return _without_logins(document.as_string())


def line_without_secrets(line: str) -> str:
    """Of a matrix, where it cannot be read as TOML."""
    return _ASSIGNMENT.sub(_hidden_if_secret, _without_logins(line))


def _hidden_if_secret(assignment: re.Match[str]) -> str:
    return assignment[0].replace(assignment[2], HIDDEN) if is_secret(assignment[1], assignment[2]) else assignment[0]


def setup_without_secrets(text: str, setup: "Setup") -> str:
    """For a requirement, a build command, or what those printed. URLs lose their logins and their queries."""
    return _without_secrets_of(" ".join([*setup.requirements, setup.build or ""]), text, setup.env)


def _without_secrets_of(given: str, text: str, env: Sequence[tuple[str, str]]) -> str:
    variables = os.environ | dict(env)
    indexes = " ".join(value for name, value in variables.items() if name.startswith(("UV_", "PIP_")))
    urls = _URL.findall(f"{given} {indexes}")
    known = [login.rpartition(":")[2] for url in urls for login in _USER.findall(url)]
    known += [
        one for url in _URL.findall(indexes) if not url.startswith("file:") for one in _TOKEN_IN_PATH.findall(url)
    ]
    known += [variables.get(name, "") for url in urls for name in _VARIABLE.findall(url)]
    for secret in sorted({*known, *map(unquote, known)}, key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if len(secret) >= _SHORTEST_SECRET and secret[0] not in "$/" else text
    words = given.split()
    with suppress(ValueError):
        words = shlex.split(given)
    return _without_logins(text_without_secrets(text, env, [word.partition("$")[0] for word in words]))


def _without_logins(text: str) -> str:
    return _QUERY.sub(rf"\1{HIDDEN}", _USER.sub(HIDDEN, text))


def text_without_secrets(text: str, variables: Iterable[tuple[str, str]], arguments: Sequence[str] = ()) -> str:
    """Without those in a variant's `variables`, a script's `arguments` and this process's environment."""
    given = [value for name, value in variables if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name)]
    for value in (*given, *_secret_arguments(arguments), *_secret_variables()):
        text = text.replace(value, HIDDEN)
    return _LOGIN.sub(HIDDEN, text)


def output_without_secrets(text: str, variant: "Variant") -> str:
    """For what its code has printed or raised."""
    invocation = variant.source.invocation
    return text_without_secrets(text, variant.env, invocation.arguments if invocation else ())


def is_secret(name: str, value: object) -> bool:
    """By its name. A number or a path is none."""
    could_be = isinstance(value, str) and len(value) >= _SHORTEST_SECRET and not (value.isdigit() or value[0] in "/-")
    return could_be and bool(_SURELY_SECRET.search(name))


def _secret_arguments(arguments: Sequence[str]) -> list[str]:
    """As in `--token VALUE` and `--token=VALUE`."""
    named = [(flag, value) for flag, value in itertools.pairwise(arguments) if flag.startswith("-") and "=" not in flag]
    named += [text.partition("=")[::2] for text in arguments]
    return [value for name, value in named if is_secret(name, value)]


@functools.cache  # it is asked for every row that has a warning
def _secret_variables() -> list[str]:
    return [*_farms_passwords(), *(value for name, value in os.environ.items() if is_secret(name, value))]
