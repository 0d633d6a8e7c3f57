"""Groups that grow the reserve, and others in which one provider needs nearly all of the card."""

import torch

import farm


def _share_of_card(share):
    return torch.empty(int(share * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")


@farm.benchmark
def room(number: int, greedy: str = "nobody") -> farm.Inputs:
    return farm.Inputs(torch.randn(2**24), greedy)


@room.reference("reference")
def reference(x, greedy):
    _share_of_card(0.92 if greedy == "reference" else 0.04)
    return x + 1


@room.provider("rival")
def rival(x, greedy):
    _share_of_card(0.92 if greedy == "rival" else 0.04)
    return x + 1
