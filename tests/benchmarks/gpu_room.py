"""Groups that grow the reserve, and others in which one provider needs nearly all of the card."""

import torch

import farm


def _with_workspace(x, share_of_card):
    workspace = torch.empty(int(share_of_card * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")
    return x + workspace[:1].fill_(1)


@farm.benchmark
def room(number: int, greedy: str = "nobody") -> farm.Inputs:
    return farm.Inputs(torch.randn(2**24), greedy)


@room.reference("reference")
def reference(x, greedy):
    return _with_workspace(x, 0.92 if greedy == "reference" else 0.04)


@room.provider("rival")
def rival(x, greedy):
    return _with_workspace(x, 0.92 if greedy == "rival" else 0.04)
