import torch
from base import Honest


class ModelNew(Honest):
    def __init__(self, features):
        torch.rand(3)
        super().__init__(features)
