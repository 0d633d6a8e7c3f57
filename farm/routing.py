"""Which workers may take which cases, and which cases go first.

A target is what a run asks for: `any`, `cpu` or a GPU model. A route names the Celery queue that serves it.
The two differ only for `any`, which goes to the GPUs, or to the CPUs while the farm has no GPU worker and
no GPU has begun the run.
"""

import re

from farm.errors import BadInput, require, unknown

ANY = "any"
CPU = "cpu"
ANY_GPU = "gpu"

NORMAL = "normal"
PRIORITIES = {"low": 6, NORMAL: 3, "high": 0}  # as Celery numbers them on Redis


def require_priority(name: str) -> None:
    require("priority", name, str, "'low', 'normal' or 'high'")
    if name not in PRIORITIES:
        raise BadInput(unknown("priority", name, PRIORITIES))


def model_name(text: str) -> str:
    """The one spelling of a model: `h100`, `NVIDIA H100` and `H100` are the same."""
    words = _words(text)
    if not words or words == [ANY]:
        raise BadInput(f"{text!r} names no model; write words from the card's name, such as 'H100', or 'cpu'")
    return CPU if words == [CPU] else " ".join(words).upper()


def target_of(gpu_model: str | None) -> str:
    return ANY if gpu_model is None else "-".join(_words(gpu_model))


def routes_of(gpu_name: str | None) -> list[str]:
    """A card answers to any run of whole words in its name, so `A100` means an A100-SXM4-80GB and `A10` does not."""
    if gpu_name is None:
        return [CPU]
    words = _words(gpu_name)
    runs = ("-".join(words[first:last]) for first in range(len(words)) for last in range(first + 1, len(words) + 1))
    return list(dict.fromkeys([ANY_GPU, *runs]))


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", text.lower()) if word != "nvidia"]
