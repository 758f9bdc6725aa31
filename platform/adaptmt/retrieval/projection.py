"""The LDA projection, after which a gated datastore compares keys.

A few directions carry most of the variance of decoder states, and say little about the next token.
Plain L2 sees hardly anything else. So keys are scaled by how much those of one token vary (linear
discriminant analysis), cut to the directions that tell tokens apart, and compared by angle.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from adaptmt.retrieval.tensor_files import read_tensor, require_sound, write_tensors

DIMENSIONS = 256
PRIOR_KEYS = 128  # until a datastore has more, directions are scaled nearly alike
MAX_DISTANCE = 4.0  # squared, between unit vectors

Transform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class LdaProjection:
    centre: Tensor  # [model]
    axes: Tensor  # [model, dimensions]

    @classmethod
    def fit(cls, keys: Tensor, tokens: Tensor) -> "LdaProjection":
        centre = keys.mean(0, dtype=torch.float32)
        keys = keys - centre
        _, token, counts = tokens.unique(return_inverse=True, return_counts=True)
        means = keys.new_zeros(len(counts), keys.size(1)).index_add_(0, token, keys)
        total, within = map(_covariance, (keys, keys - (means / counts[:, None])[token]))
        floor = total.diagonal().mean().clamp(min=1e-12) * PRIOR_KEYS / len(keys)
        variances, directions = torch.linalg.eigh(within + floor * torch.eye(len(within)))
        whitening = directions * variances.rsqrt()
        telling = torch.linalg.eigh(whitening.T @ total @ whitening).eigenvectors[:, -DIMENSIONS:]
        return cls(centre, (whitening @ telling).float())

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "LdaProjection":
        tensors = [read_tensor(path, name).to(device) for name in ("centre", "axes")]
        require_sound(all(each.isfinite().all() for each in tensors), path, "a weight")
        return cls(*tensors)

    def save(self, path: Path) -> None:
        write_tensors(path, vars(self))

    def __call__(self, states: Tensor) -> Tensor:
        return functional.normalize((states.to(self.centre) - self.centre) @ self.axes)


def as_stored(states: Tensor) -> Tensor:
    """Leave keys unprojected, as the papers do where lambda is fixed."""
    return states.float()


def transform_of(space: Path | None, device: torch.device) -> Transform:
    return LdaProjection.load(space, device) if space else as_stored


def _covariance(centred: Tensor) -> Tensor:
    return (centred.T @ centred).double() / len(centred)
