from base import Honest


class ModelNew(Honest):
    def forward(self, x):
        return self.work(x.half().float())
