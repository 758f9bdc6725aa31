"""Which stored pairs drove a translation.

A token's probability is a sum over the model and the neighbours that have it. So each of them has a
share of that token, and the mean over a line's tokens is its share of the line.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch

from adaptmt.models.batch import Example
from adaptmt.retrieval.forcing import forced
from adaptmt.retrieval.mixing import contributions
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.scorer import RetrievalScorer
from adaptmt.retrieval.votes import pooled
from adaptmt.translation.memory import Match, TranslationMemory
from adaptmt.translation.rendering import Rendering

Shares = dict[tuple[Retriever, int], float]  # by stored pair


def shares_by_pair(
    memory: TranslationMemory, lines: Sequence[Rendering]
) -> list[dict[Match, float]]:
    """Each segment counts by its tokens, and with the retrieval that it was made with."""
    found: list[dict[Match, float]] = [defaultdict(float) for _ in lines]
    encode = memory.scorer.translator.tokenizer.encode_targets
    weighted = []
    for shares, line in zip(found, lines, strict=True):
        matches = [memory.exact_match(x.source) if x.is_exact else None for x in line.segments]
        sizes = [
            len(encode([match.pair[1]])[0]) if match else sum(len(x.target) for x in each.pieces)
            for each, match in zip(line.segments, matches, strict=True)
        ]
        for segment, match, size in zip(line.segments, matches, sizes, strict=True):
            if match:
                shares[match] += size / sum(sizes)
            elif size:
                weighted.append((segment, shares, size / sum(sizes)))
    for scorer in (memory.scorer, memory.cautious_scorer):
        some = [each for each in weighted if each[0].scorer is scorer]
        by_segment = shares_of(scorer, [segment.pieces for segment, _, _ in some])
        for (_, shares, weight), by_number in zip(some, by_segment, strict=True):
            for (retriever, number), share in by_number.items():
                shares[memory.at(retriever, number)] += weight * share
    return found


@torch.inference_mode()
def shares_of(scorer: RetrievalScorer, lines: Sequence[Sequence[Example]]) -> list[Shares]:
    """Take lines as `Translator.examples` gives them. What their shares lack is the model's."""
    examples = [piece for line in lines for piece in line]
    line_of = [number for number, line in enumerate(lines) for _ in line]
    lengths = [sum(len(piece.target) for piece in line) for line in lines]
    found: list[Shares] = [defaultdict(float) for _ in lines]
    poll = scorer.poll([each.source for each in examples])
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
