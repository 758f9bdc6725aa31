"""Linear layers in 8-bit integers, for inference on a CPU.

Each output has its own scale and so has each row of the input, so nothing needs calibrating and a
sentence's rounding does not depend on its batch.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

LARGEST = 127
ZERO = 128  # the processor multiplies unsigned inputs by signed weights
# A float this large has no fraction, so adding it rounds, and leaves the integer in the last byte.
ROUNDER = torch.tensor(2.0**23 + ZERO)
PLAIN_FLOATS: tuple[Any, ...] = 1.0, 0, torch.float32, "none", [], ""  # no rounding, no activation
TINY = torch.tensor(1e-20)
ROTATED_DIMENSIONS = 32


class Rounded(NamedTuple):
    values: Tensor  # [rows, width]
    steps: Tensor  # [rows, 1]: what an integer 1 stands for


def rounded(x: Tensor, rotation: Tensor | None = None, largest: int = LARGEST) -> Rounded:
    if rotation is not None:
        x = (x.reshape(-1, len(rotation)) @ rotation).view(x.shape)
    spare = x.abs()
    steps = torch.add(TINY, spare.amax(-1, keepdim=True), alpha=1 / largest)
    torch.div(x, steps, out=spare).add_(ROUNDER)
    return Rounded(spare.view(torch.int32).to(torch.uint8), steps)


class Int8Linear(nn.Module):
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        rotates: bool = False,
        largest: int | None = None,
    ) -> None:
        """With `rotates`, a Hadamard matrix spreads each input over its neighbours.

        An LLM needs that, since a few of its activations would use up the integers' range.
        """
        super().__init__()
        self.out_features, self.in_features = weight.shape
        size = math.gcd(self.in_features, ROTATED_DIMENSIONS)
        self.rotation = _hadamard(size) if rotates else None
        values, steps = rounded(weight.detach().cpu(), self.rotation, largest or largest_weight())
        # Packed once, in the order in which oneDNN's kernel reads them.
        self.weight = torch.ops.onednn.qlinear_prepack(values.sub_(ZERO).view(torch.int8), None)
        self._scales, self._zeros = steps[:, 0], torch.zeros(len(steps), dtype=torch.long)
        self._bias = None if bias is None else bias.detach().to("cpu", copy=True)

    def forward(self, x: Rounded) -> Tensor:
        operands = x.values, 1.0, ZERO, self.weight, self._scales, self._zeros, None
        y = torch.ops.onednn.qlinear_pointwise.default(*operands, *PLAIN_FLOATS).mul_(x.steps)
        return y if self._bias is None else y.add_(self._bias)


@cache
def largest_weight() -> int:
    """Without VNNI, a processor adds two products in 16 bits, which leaves the weights 7."""
    ones = torch.ones(64, 64)
    is_exact = Int8Linear(ones, largest=LARGEST)(rounded(ones)).allclose(ones @ ones)
    return LARGEST if is_exact else LARGEST // 2


def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
