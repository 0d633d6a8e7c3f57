from base import Honest


class ModelNew(Honest):
    pass
