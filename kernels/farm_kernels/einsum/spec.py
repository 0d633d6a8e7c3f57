"""Parses a spec such as "nc(h + r), crk -> nkh"."""

import functools
import re
import string
from dataclasses import dataclass
from typing import NoReturn

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Term:
    letter: str
    place: int  # of the letter in the text
    table: str | None = None


Index = tuple[Term, ...]  # what is summed to index one axis


@dataclass(frozen=True)
class Spec:
    text: str
    a: tuple[Index, ...]
    b: tuple[Index, ...]
    output: tuple[Term, ...]

    @property
    def terms(self) -> list[Term]:
        return [term for index in self.a + self.b for term in index]

    @property
    def is_plain(self) -> bool:
        return all(map(stands_alone, self.a + self.b))


def stands_alone(index: Index) -> bool:
    return len(index) == 1 and index[0].table is None


def refuse(text: str, place: int, complaint: str) -> NoReturn:
    """Raises a ValueError that shows the spec, with a caret under the place."""
    shown = "".join(character if character.isprintable() else " " for character in text)
    raise ValueError(f"{complaint}\n    {shown}\n    {' ' * place}^")


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Spec:
    reader = _Reader(text)
    a = reader.operand(",")
    b = reader.operand("->")
    spec = Spec(text, a, b, reader.output())
    for number, term in enumerate(spec.output):
        if any(term.letter == earlier.letter for earlier in spec.output[:number]):
            refuse(text, term.place, f"spec repeats {term.letter!r} in its output")
    return spec


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.place = text, 0

    def operand(self, ending: str) -> tuple[Index, ...]:
        indices = []
        while not self._take(ending):
            indices.append(self._sum() if self._take("(") else (self._letter(f"a letter, '(' or {ending!r}"),))
        return tuple(indices)

    def output(self) -> tuple[Term, ...]:
        terms = []
        while self._next():
            terms.append(self._letter("a letter, as an output has no sums,"))
        return tuple(terms)

    def _sum(self) -> Index:
        terms = [self._term()]
        while not self._take(")"):
            if not self._take("+"):
                self._expected("'+' or ')'")
            terms.append(self._term())
        return tuple(terms)

    def _term(self) -> Term:
        self._next()
        name = _NAME.match(self.text, self.place)
        if not (name and self.text[name.end() :].lstrip().startswith("[")):
            return self._letter("a letter or table[letter]")
        self.place = name.end()
        self._take("[")
        inside = self._letter("a letter")
        if not self._take("]"):
            self._expected("']'")
        return Term(inside.letter, inside.place, name[0])

    def _letter(self, wanted: str) -> Term:
        letter = self._next()
        if not letter or letter not in string.ascii_letters:
            self._expected(wanted)
        self.place += 1
        return Term(letter, self.place - 1)

    def _take(self, symbol: str) -> bool:
        self._next()
        is_there = self.text.startswith(symbol, self.place)
        self.place += len(symbol) if is_there else 0
        return is_there

    def _next(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while self.text[self.place : self.place + 1].isspace():
            self.place += 1
        return self.text[self.place : self.place + 1]

    def _expected(self, wanted: str) -> NoReturn:
        found = f"has {self._next()!r}" if self._next() else "ends"
        refuse(self.text, self.place, f"spec needs {wanted} at position {self.place}, but {found}")
