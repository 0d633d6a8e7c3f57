"""Wrong: it leaves the bias out."""

import torch


class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, features)

    def forward(self, x):
        return 0.5 * x @ self.linear.weight.sum(0)
