import itertools

import torch


@torch.library.custom_op("farm_test::segment_sums", mutates_args=())
def segment_sums(x: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    assert offsets[0] == 0 and offsets[-1] == len(x) and (offsets.diff() >= 0).all()
    return torch.stack([x[start:end].sum(0) for start, end in itertools.pairwise(offsets.tolist())])
