"""Which stored pairs drove a translation.

A token's probability is a sum over the model and the neighbours that have it. So each of them has a
share of that token, and the mean over a line's tokens is its share of the line.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch

from adaptmt.knn.forcing import forced
from adaptmt.knn.mixing import contributions
from adaptmt.knn.retriever import Retriever
from adaptmt.knn.scorer import Poll, RetrievalScorer, pooled
from adaptmt.models.batch import Example

Shares = dict[tuple[Retriever, int], float]  # by stored pair


@torch.inference_mode()
def shares_of(scorer: RetrievalScorer, lines: Sequence[Sequence[Example]]) -> list[Shares]:
    """For lines as `Translator.examples` gives them. What a line's shares lack is the model's."""
    examples = [piece for line in lines for piece in line]
    line_of = [number for number, line in enumerate(lines) for _ in line]
    lengths = [sum(len(piece.target) for piece in line) for line in lines]
    found: list[Shares] = [defaultdict(float) for _ in lines]
    poll = Poll(scorer, [each.source for each in examples])
    for chunk in forced(scorer.translator, examples):
        if not (votes := poll(chunk.queries, chunk.log_probs)):
            continue
        tokens, log_odds = pooled(votes)
        shares = contributions(chunk.by_model, tokens == chunk.targets, log_odds).softmax(1)[:, 1:]
        for vote, some in zip(votes, shares.split([x.ids.size(1) for x in votes], 1), strict=True):
            rows, ranks = some.nonzero(as_tuple=True)
            pairs = vote.retriever.pairs_of(vote.ids[rows, ranks])
            columns = chunk.queries.sentences[rows], pairs, some[rows, ranks]
            for sentence, pair, share in zip(*(each.tolist() for each in columns), strict=True):
                line = line_of[sentence]
                found[line][vote.retriever, pair] += share / lengths[line]
    return found
