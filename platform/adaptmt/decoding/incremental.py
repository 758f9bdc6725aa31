"""The decoder run one token at a time, as the search sees it."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from adaptmt.decoding.dense import DenseDecoder
from adaptmt.decoding.sparse import SparseDecoder
from adaptmt.models.batch import Example
from adaptmt.models.network import Network


class IncrementalDecoder(Protocol):
    def add(self, examples: Sequence[Example], beams: int, max_steps: int) -> None:
        """Append sentences, given as examples without targets. A GPU's takes only one call."""

    def step(self, tokens: Tensor, parents: Tensor, alive: Tensor) -> Tensor:
        """Extend beam `parents[s, b]` by `tokens[s, b]`, and return the states [alive, model].

        `alive` holds the places, among all the sentences' beams, of those that still count.
        """

    def drop(self, finished: Tensor) -> Tensor:
        """Forget finished sentences, and return the old row of each one that is left.

        Both tensors are on the host.
        """


DECODERS: dict[str, Callable[[Network], IncrementalDecoder]] = {
    "cpu": SparseDecoder,
    "cuda": DenseDecoder,
}
