"""What a call did: its return value, the inputs that it changed, and the gradients."""

from dataclasses import dataclass, field
from typing import Any

import torch

from farm.measuring.checking import trees

Gradients = dict[str, torch.Tensor | None]  # by the input's place


@dataclass(frozen=True)
class Outcome:
    """In the reference's form. After a backward pass there are only gradients, since it may overwrite the rest."""

    output: Any = None
    inputs: dict[str, Any] = field(default_factory=dict)  # after the call, by place; at least those asked for
    gradients: Gradients = field(default_factory=dict)
    has_forward: bool = True
    before: dict[str, torch.Tensor] = field(default_factory=dict)  # of the reference: the changed inputs as they were

    def copy(self) -> "Outcome":
        return trees.copies(self)

    def returned(self) -> dict[str, Any]:
        return trees.leaves(self.output, "output") if self.has_forward else {}

    def parts(self) -> dict[str, Any]:
        return (
            self.returned()
            | {f"input{place}": one for place, one in self.inputs.items()}
            | {f"gradient of input{place}": one for place, one in self.gradients.items()}
        )
