"""A problem in KernelBench's format. Try `farm judge examples/judging/scaled_sum.py examples/judging/candidates`."""

import torch


class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, features)

    def forward(self, x):
        return (self.linear(x) * 0.5).sum(-1)


def get_inputs():
    return [torch.rand(256, 512)]


def get_init_inputs():
    return [512]
