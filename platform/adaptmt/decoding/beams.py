"""The state of a beam search, and the arithmetic that chooses its next tokens."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from adaptmt.decoding.pruning import hopeless
from adaptmt.decoding.top import largest

NO_TOKEN = -1


class Continuations(NamedTuple):
    """Each sentence's best candidates, best first. All are [sentences, candidates]."""

    totals: Tensor  # log-probabilities
    parents: Tensor
    tokens: Tensor


class Beams(NamedTuple):
    """Every tensor has a row for each sentence.

    Sentences may have begun at different steps, so their tokens are aligned on the right, and
    padded on the left with `NO_TOKEN`.
    """

    lengths: Tensor  # [sentences, 1]: once the next token is added, with any forced ones
    limits: Tensor  # [sentences, 1], of that length
    exponents: Tensor  # [sentences, 1], of the length penalty
    margins: Tensor  # [sentences, 1], for pruning
    scores: Tensor  # [sentences, beams]: -inf for a dead beam
    parents: Tensor  # [sentences, beams]
    tokens: Tensor  # [sentences, beams]: what the decoder reads next
    finished: Tensor  # [sentences, beams]: the best scores of hypotheses that have ended
    prefixes: Tensor  # [sentences, beams, steps]
    best: Tensor  # [sentences, steps]: the tokens of the best one that has ended

    @classmethod
    def starting(cls, limits: Tensor, settings: Tensor, beams: int, token: int) -> "Beams":
        """`settings` holds each sentence's exponent and margin. Each has one beam at first."""
        nothing = settings.new_full((len(limits), beams), -torch.inf)
        scores, parents = nothing.clone(), limits.new_zeros(nothing.shape)
        scores[:, 0].fill_(0.0)
        fixed = torch.ones_like(limits), limits, settings[:, :1], settings[:, 1:]
        empty = limits.new_empty(len(limits), beams, 0), limits.new_empty(len(limits), 0)
        return cls(*fixed, scores, parents, parents + token, nothing, *empty)

    def joined(self, new: "Beams") -> "Beams":
        padding = self.best.size(1), 0
        prefixes, best = (functional.pad(x, padding, value=NO_TOKEN) for x in new[-2:])
        pairs = zip(self, new._replace(prefixes=prefixes, best=best), strict=True)
        return Beams(*map(torch.cat, pairs))

    def only(self, rows: Tensor, steps: int) -> "Beams":
        """Keep some sentences, of which none has taken more than `steps`."""
        cut = self._replace(prefixes=self.prefixes[..., -steps:], best=self.best[:, -steps:])
        return Beams(*(each.index_select(0, rows) for each in cut))

    def extended(
        self, found: Continuations, is_end: Tensor, forced: int, prunes: bool
    ) -> tuple["Beams", Tensor]:
        """Take a step, and tell which beams can still win. Forced tokens stay out of prefixes."""
        (totals, parents, tokens), beams = found, self.scores.size(1)
        written = tokens.masked_fill(self.lengths <= forced, NO_TOKEN) if forced else tokens
        prefixes = torch.cat([_beams_at(self.prefixes, parents), written[..., None]], 2)

        penalty = self.lengths**self.exponents
        ends = is_end[tokens] | (self.lengths == self.limits)
        ending = torch.where(ends, totals / penalty, -torch.inf)[:, :beams]
        top, rank = ending.max(1, keepdim=True)
        earlier = functional.pad(self.best, (1, 0), value=NO_TOKEN)
        best = torch.where(top > self.finished[:, :1], _beams_at(prefixes, rank)[:, 0], earlier)
        finished = torch.cat([self.finished, ending], 1).topk(beams).values

        scores, ranks = totals.masked_fill(ends, -torch.inf).topk(beams)
        parents, tokens = parents.gather(1, ranks), tokens.gather(1, ranks)
        prefixes = _beams_at(prefixes, ranks)
        if prunes and beams > 1:
            pruned = hopeless(scores, prefixes, finished[:, :1] * penalty, self.margins)
            scores.masked_fill_(pruned, -torch.inf)
        living = (scores[:, :1] / penalty > finished[:, -1:]) & (scores > -torch.inf)
        changed = scores, parents, tokens, finished, prefixes, best
        return Beams(self.lengths + 1, self.limits, self.exponents, self.margins, *changed), living


def best_continuations(
    log_probs: Tensor, alive: Tensor, scores: Tensor, count: int
) -> Continuations:
    values, tokens = largest(log_probs, count)
    # A dead beam borrows the first row, and its score keeps that from counting.
    rows = alive.new_zeros(scores.shape).put_(alive, torch.arange(len(alive), device=alive.device))
    totals, best = (values[rows] + scores[..., None]).flatten(1).topk(count)
    return Continuations(totals, best // values.size(1), tokens[rows].flatten(1).gather(1, best))


def sampled(log_probs: Tensor, scores: Tensor, draws: Tensor, temperature: float) -> Continuations:
    cumulative = (log_probs / temperature).softmax(-1).cumsum(-1)
    # In (0, total], so that a token without probability is never drawn.
    points = (1 - draws[:, None]).clamp(min=1e-9) * cumulative[:, -1:]
    tokens = torch.searchsorted(cumulative, points)
    return Continuations(scores + log_probs.gather(1, tokens), torch.zeros_like(tokens), tokens)


def _beams_at(prefixes: Tensor, beams: Tensor) -> Tensor:
    return prefixes.gather(1, beams[..., None].expand(-1, -1, prefixes.size(2)))
