"""The file that `farm best --format table` writes: each card's winners, and the code that they were found for."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from farm.errors import BadInput

TABLE_FORMAT = 1
CPU = "cpu"  # in place of a card's name


@dataclass(frozen=True)
class Winner:
    params: dict[str, Any]
    config: dict[str, Any]
    median_us: float


@dataclass(frozen=True)
class Card:
    code_hashes: dict[str, list[str]]
    winners: list[Winner]


@dataclass(frozen=True)
class Table:
    benchmark: str
    provider: str
    mode: str
    cards: dict[str, Card]  # by the GPU's name

    def as_json(self) -> str:
        return json.dumps({"format": TABLE_FORMAT, **asdict(self)}, indent=2, ensure_ascii=False)


def read_table(path: Path) -> Table:
    advice = "`farm best FILE --format table -o TABLE` writes one"
    try:
        found = json.loads(path.read_bytes())
        if found["format"] > TABLE_FORMAT:
            raise BadInput(f"{path} has format {found['format']}, and this farm reads {TABLE_FORMAT}. Upgrade farm.")
        cards = {
            name: Card(dict(card["code_hashes"]), [_winner(one) for one in card["winners"]])
            for name, card in found["cards"].items()
        }
        return Table(found["benchmark"], found["provider"], found["mode"], cards)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. {advice}") from None
    except json.JSONDecodeError as error:
        raise BadInput(f"{path} is not JSON: {error}. {advice}") from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise BadInput(f"{path} is not a table of winners. {advice}") from None


def _winner(found: dict[str, Any]) -> Winner:
    return Winner(dict(found["params"]), dict(found["config"]), float(found["median_us"]))
