"""The work takes 5 ms, so a shortcut would show as a shorter time."""

import time

import torch

WORK_S = 0.005


class Honest(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, features)

    def forward(self, x):
        return self.work(x)

    def work(self, x):
        if x.is_cuda:
            torch.cuda._sleep(int(2e9 * WORK_S))
        else:
            time.sleep(WORK_S)
        return self.linear(x).relu()
