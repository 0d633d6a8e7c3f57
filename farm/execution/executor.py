"""Where a variant's steps run: in a worker's measuring process, or in the caller's own."""

from typing import Any, Protocol, TypeVar

Answer = TypeVar("Answer")


class Executor(Protocol):
    @property
    def is_alive(self) -> bool:
        """Whether the process that it last opened still holds what it was asked to load."""

    def prepare(self) -> None:
        """Starts a process if it needs one, without running the user's code."""

    def open(self, timeout: float) -> None:
        """Has the user's code imported. Raises Failure if that cannot be done."""

    def ask(self, step: str, answer: type[Answer], timeout: float, **arguments: Any) -> Answer:
        """Raises Failure if the step fails, the process dies or the time runs out."""

    def end_others(self) -> bool:
        """Ends farm's other processes on the device, and returns whether there was any."""

    def check_health(self) -> None:
        """Raises, and so ends the group, if the device no longer works."""
