"""Linear layers in 8-bit integers, for inference on a CPU.

Each output has its own scale and so has each row of the input, so nothing needs calibrating and a
sentence's rounding does not depend on its batch.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

LARGEST = 127
ZERO = 128  # the processor multiplies unsigned inputs by signed weights
# A float this large has no fraction, so adding it rounds, and leaves the integer in the last byte.
ROUNDER = torch.tensor(2.0**23 + ZERO)
PLAIN_FLOATS: tuple[Any, ...] = 1.0, 0, torch.float32, "none", [], ""  # no rounding, no activation
POINTWISE: tuple[Any, ...] = [1, 1], [0, 0], [1, 1], 1  # stride, padding, dilation and groups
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


class Product:
    """Unsigned inputs times signed weights, which are packed once in the order of the kernel."""

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        self.packed = torch.ops.onednn.qlinear_prepack(weight, None)
        self._scales, self._zeros = scales, torch.zeros(len(scales), dtype=torch.long)

    def __call__(self, x: Tensor) -> Tensor:
        operands = x, 1.0, ZERO, self.packed, self._scales, self._zeros, None
        return torch.ops.onednn.qlinear_pointwise.default(*operands, *PLAIN_FLOATS)


class Convolution:
    """The same as a convolution of size 1. Without VNNI, a product packs its weights at each call.

    That takes longer than multiplying a dozen rows.
    """

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        kernel = weight[..., None, None]
        self.packed = torch.ops.onednn.qconv_prepack(kernel, scales, 1.0, 0, *POINTWISE, None)
        self._scales, self._zeros = scales, torch.zeros(len(scales), dtype=torch.long)
        self._bias = -ZERO * weight.sum(1) * scales  # a zero point would be summed at each call

    def __call__(self, x: Tensor) -> Tensor:
        rows, width = x.shape
        image = x.as_strided((1, width, 1, rows), (rows * width, 1, rows * width, width))
        operands = image, 1.0, 0, self.packed, self._scales, self._zeros, self._bias
        y = torch.ops.onednn.qconv_pointwise.default(*operands, *POINTWISE, *PLAIN_FLOATS)
        return y.as_strided((rows, y.size(1)), (y.stride(3), y.stride(1)))


class Int8Linear(nn.Module):
    @classmethod
    def stacked(cls, layers: Sequence[nn.Linear], rotates: bool) -> "Int8Linear":
        """Make one product of layers that have the same input, such as queries, keys and values."""
        biases = [torch.zeros(x.out_features) if x.bias is None else x.bias.cpu() for x in layers]
        bias = torch.cat(biases) if any(each.bias is not None for each in layers) else None
        whole = cls(torch.cat([each.weight.detach().cpu() for each in layers]), bias, rotates)
        whole.widths = [each.out_features for each in layers]
        return whole

    def __init__(self, weight: Tensor, bias: Tensor | None = None, rotates: bool = False) -> None:
        """With `rotates`, a Hadamard matrix spreads each input over its neighbours.

        An LLM needs that, since a few of its activations would use up the integers' range.
        """
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.widths = [self.out_features]
        size = math.gcd(self.in_features, ROTATED_DIMENSIONS)
        self.rotation = _hadamard(size) if rotates else None
        values, steps = rounded(weight.detach().cpu(), self.rotation, largest_weight())
        kernel = Product if has_vnni() else Convolution
        self._multiply = kernel(values.sub_(ZERO).view(torch.int8), steps[:, 0])
        self.weight = self._multiply.packed
        self._bias = None if bias is None else bias.detach().to("cpu", copy=True)

    def forward(self, x: Tensor) -> Tensor:
        values, steps = rounded(x.float(), self.rotation)
        y = self._multiply(values).mul_(steps)
        return y if self._bias is None else y.add_(self._bias)


@cache
def has_vnni() -> bool:
    """Without VNNI, a processor adds two products in 16 bits, where the largest overflow."""
    largest = torch.full((64, 64), LARGEST, dtype=torch.int8)
    sums = Product(largest, torch.ones(64))(largest.to(torch.uint8) + ZERO)
    return bool((sums == 64 * LARGEST**2).all())


def largest_weight() -> int:
    return LARGEST if has_vnni() else LARGEST // 2


def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
