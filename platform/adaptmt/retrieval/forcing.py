"""The queries that a search would make along translations that are already known."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.decoding.scoring import Queries
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example, by_example

CONTEXT = 8  # the most of a prefix that a gate looks at
ROWS_AT_ONCE = 256


class Forced(NamedTuple):
    queries: Queries
    log_probs: Tensor  # [rows, vocabulary], by the model alone
    targets: Tensor  # [rows, 1]

    @property
    def by_model(self) -> Tensor:
        return self.log_probs.gather(1, self.targets)[:, 0]


def forced(translator: Translator, examples: Sequence[Example]) -> Iterator[Forced]:
    if not examples:
        return
    padding = [translator.tokenizer.eos] * CONTEXT
    windows = torch.cat(
        [torch.tensor(padding + x.target).unfold(0, CONTEXT + 1, 1) for x in examples]
    )
    sentences = torch.repeat_interleave(torch.tensor([len(each.target) for each in examples]))
    columns = torch.cat(translator.states(examples)), windows, sentences
    for chunk in zip(*(each.split(ROWS_AT_ONCE) for each in columns), strict=True):
        states, window, rows = (each.to(translator.device) for each in chunk)
        queries = Queries(states, window[:, :-1], rows)
        yield Forced(queries, translator.log_probs(states), window[:, -1:])


@torch.inference_mode()
def log_likelihoods(translator: Translator, examples: Sequence[Example]) -> list[Tensor]:
    """Return the model's own log-probability of each target token, for each example."""
    chunks = [each.by_model.cpu() for each in forced(translator, examples)]
    return by_example(torch.cat(chunks), examples) if chunks else []
