"""Right, and quicker: the sum moves into the weights."""

import torch


class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        linear = torch.nn.Linear(features, features)
        self.register_buffer("weight", 0.5 * linear.weight.detach().sum(0))
        self.register_buffer("bias", 0.5 * linear.bias.detach().sum())

    def forward(self, x):
        return x @ self.weight + self.bias
