import torch

from farm_kernels.bypassing import objection_to_bypassing
from farm_kernels.swiglu.functional import swiglu_packed


class SwiGLU(torch.nn.Module):
    """Its state is that of two `torch.nn.Linear`s: `w12`, with W1's rows before W2's, and `w3`."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        out_features = in_features if out_features is None else out_features
        sizes = {"in_features": in_features, "hidden_features": hidden_features, "out_features": out_features}
        for name, size in sizes.items():
            if not isinstance(size, int) or size < 0:
                raise ValueError(f"{name} must be an integer that is not negative, not {size!r}")
        self.w12 = torch.nn.Linear(in_features, 2 * hidden_features, bias, device, dtype)
        self.w3 = torch.nn.Linear(hidden_features, out_features, bias, device, dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if objection_to_bypassing(self, ("w12", "w3")):
            gate, up = self.w12(x).chunk(2, -1)
            return self.w3(torch.nn.functional.silu(gate) * up)
        inputs, halves = self.w12.in_features, (2, self.w3.in_features)
        if isinstance(x, torch.Tensor) and x.shape[-1:] != (inputs,):
            raise ValueError(f"x has shape {list(x.shape)}; it must end in {inputs}")
        b12 = None if self.w12.bias is None else self.w12.bias.view(halves)
        return swiglu_packed(x, self.w12.weight.view(*halves, inputs), b12, self.w3.weight, self.w3.bias)
