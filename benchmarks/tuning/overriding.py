"""Other configs than a family's rule would choose."""

from types import ModuleType
from typing import Any

from farm_kernels.replaying import forget_replays


class Override:
    """Takes the place of a rule that returns a named tuple, and replaces some of its fields."""

    def __init__(self, module: ModuleType, name: str, applies: Any = lambda choice, *arguments: True) -> None:
        self._rule, self._applies = getattr(module, name), applies
        self._choice: Any = None
        self._fields: dict[str, Any] = {}
        setattr(module, name, self)

    def __call__(self, *arguments: Any) -> Any:
        config = self._rule(*arguments)
        return config._replace(**self._fields) if self._applies(self._choice, *arguments) else config

    def set(self, fields: dict[str, Any], choice: Any = None) -> None:
        """`choice` tells `applies` which of the rule's calls are meant."""
        if (fields, choice) != (self._fields, self._choice):
            self._fields, self._choice = fields, choice
            forget_replays()
