"""`topk` for very long rows."""

import torch
from torch import Tensor

BLOCK = 64


def largest(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` largest values of each row, or all of a shorter one, and their columns.

    They lie in the `count` blocks with the highest maxima, or after the last whole block, and
    taking maxima is several times faster than `topk` over everything.
    """
    size = rows.size(1)
    if size <= count * BLOCK:
        return rows.topk(min(count, size))
    whole = size // BLOCK * BLOCK
    blocks = rows[:, :whole].unflatten(1, (-1, BLOCK)).amax(2).topk(count, sorted=False).indices
    inside = blocks[..., None] * BLOCK + torch.arange(BLOCK, device=rows.device)
    after = torch.arange(whole, size, device=rows.device).expand(len(rows), -1)
    columns = torch.cat([inside.flatten(1), after], 1)
    values, best = rows.gather(1, columns).topk(count)
    return values, columns.gather(1, best)
