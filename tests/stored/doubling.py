import torch

import farm


@farm.benchmark
def doubling(n: int, dtype: torch.dtype = torch.float32):
    x = torch.randn(n, dtype=dtype, requires_grad=True)
    return farm.Inputs(x, bytes=2 * x.nbytes, flops=n)


doubling.reference("product")(lambda x: 2 * x)
doubling.provider("sum")(lambda x, terms=2: sum([x] * terms))
doubling.provider("square")(lambda x: x * x)
