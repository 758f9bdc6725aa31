"""The one search. Greedy decoding and sampling are its cases with a single beam.

Scores, the choice of beams and the stopping rule are those of transformers' `generate` with
`early_stopping=False`. Pruning then gives up the beams that have fallen far behind.
"""

import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.decoding.incremental import DECODERS
from adaptmt.decoding.pruning import hopeless
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.top import largest
from adaptmt.errors import require
from adaptmt.models.batch import Tokens, sent_to
from adaptmt.models.model import Model
from adaptmt.models.network import Network

EXTRA_TOKENS = 10  # lets a very short source grow by more than the ratio
LIKELY_ENDS = 3  # such as the end of a turn, a line feed and a blank line


class Queries(NamedTuple):
    """Hypotheses that wait for their next token."""

    states: Tensor  # [rows, model]: final decoder states
    prefixes: Tensor  # [rows, length]: the tokens so far
    sentences: Tensor  # [rows]: which of the batch's sources each one translates


# Given a batch's sources, what turns its queries into log-probabilities [rows, vocabulary].
Scorer = Callable[[Sequence[Tokens]], Callable[[Queries], Tensor]]


class Hypothesis(NamedTuple):
    score: float  # the log-probability over length ** length_penalty
    tokens: Tokens


class Finished:
    """Each sentence's best hypothesis so far, and the scores of a beam's worth of them."""

    def __init__(self, sentences: int, beams: int, longest: int, device: torch.device) -> None:
        self.scores = torch.full((sentences, beams), -torch.inf, device=device)
        self._tokens = torch.full((sentences, longest), -1, device=device)

    def add(self, sentences: Tensor, scores: Tensor, prefixes: Tensor) -> Tensor:
        """Return each sentence's best. `scores` is -inf where a prefix has not ended."""
        before, length = self.scores[sentences], prefixes.size(2)
        best, ranks = scores.max(1, keepdim=True)
        chosen = prefixes.take_along_dim(ranks[..., None], 1)[:, 0]
        kept = self._tokens[sentences, :length]
        self._tokens[sentences, :length] = torch.where(best > before[:, :1], chosen, kept)
        self.scores[sentences] = after = torch.cat([before, scores], 1).topk(scores.size(1)).values
        return after

    def best(self) -> list[Hypothesis]:
        rows = zip(self.scores[:, 0].tolist(), self._tokens.tolist(), strict=True)
        return [Hypothesis(score, [x for x in tokens if x >= 0]) for score, tokens in rows]


def search(
    model: Model,
    network: Network,
    scorer: Scorer,
    sources: Sequence[Tokens],
    settings: DecodeSettings,
    seed: int = 0,
) -> list[Hypothesis]:
    """Return the best hypothesis for each source. None depends on the others in the batch."""
    tokenizer, device = model.tokenizer, network.device
    beams = settings.beams
    limits = [output_limit(source, settings, tokenizer.max_target_tokens) for source in sources]
    # A decoder-only model reads its prompt in one pass, up to the last token.
    start = tokenizer.start[-1:] if tokenizer.prompt else tokenizer.start
    forced, prompts = len(start) - 1, [tokenizer.example(source, []) for source in sources]
    decoder = DECODERS[device.type](network, prompts, beams, max(limits) + forced)
    live = torch.arange(len(sources), device=device)  # the sentence in each row
    alive, parents = live * beams, live.new_zeros(len(sources), beams)  # one beam each, at first
    for token in start:
        states = decoder.step(torch.full_like(parents, token), parents, alive)

    dice = [random.Random(f"{seed} {source}") for source in sources] if settings.sample else []
    finished = Finished(len(sources), beams, max(limits), device)
    limit, banned = live.new_tensor(limits), live.new_tensor(model.banned_tokens)
    end_tokens = live.new_tensor(tokenizer.end_tokens)
    is_end = live.new_zeros(network.head.output.out_features, dtype=torch.bool)
    is_end[end_tokens] = True
    # Enough for a full beam to go on, even if every hypothesis has its likeliest ends here.
    candidates = (1 + min(len(end_tokens), LIKELY_ENDS)) * beams
    prefixes = live.new_empty(len(sources), beams, 0)
    scores = torch.full((len(sources), beams), -torch.inf, device=device)  # -inf for a dead beam
    scores[:, 0] = 0.0
    score_next = scorer(sources)

    for length in range(1, max(limits) + 1):
        queries = Queries(states, prefixes.flatten(0, 1)[alive], live[alive // beams])
        log_probs = score_next(queries).index_fill_(1, banned, -torch.inf)
        if model.renormalises:
            torch.log_softmax(log_probs, -1, out=log_probs)
        if tokenizer.prompt and length == 1:  # a model may like to begin with a blank line
            log_probs.index_fill_(1, end_tokens, -torch.inf)
        if model.forces_eos and length in limits:
            must_end = limit[queries.sentences] == length
            log_probs.masked_fill_(must_end[:, None], -torch.inf)
            log_probs[:, tokenizer.eos].masked_fill_(must_end, 0.0)
        if settings.sample:
            draws = sent_to(device, torch.tensor([each.random() for each in dice]))
            totals, parents, tokens = _sample(log_probs, scores, draws, settings.temperature)
        else:
            totals, parents, tokens = best_continuations(log_probs, alive, scores, candidates)
        prefixes = torch.cat([prefixes.take_along_dim(parents[..., None], 1), tokens[..., None]], 2)

        penalty = (length + forced) ** settings.length_penalty
        ends = is_end[tokens] | (limit[live] == length)[:, None]
        ending = torch.where(ends, totals / penalty, -torch.inf)[:, :beams]
        ended = finished.add(live, ending, prefixes)

        scores, ranks = totals.masked_fill(ends, -torch.inf).topk(beams)
        parents, prefixes = parents.gather(1, ranks), prefixes.take_along_dim(ranks[..., None], 1)
        if settings.margin < math.inf and beams > 1:
            pruned = hopeless(scores, prefixes, ended[:, :1] * penalty, settings.margin)
            scores.masked_fill_(pruned, -torch.inf)
        can_improve = scores[:, :1] / penalty > ended[:, -1:]
        living = (can_improve & (scores > -torch.inf)).cpu()  # all that the host asks of a GPU
        if not living.any():
            break
        if not living[:, 0].all():
            kept = decoder.drop(~living[:, 0])
            living, rows = living[kept], sent_to(device, kept)
            dice = dice and [dice[row] for row in kept.tolist()]
            live, scores, parents, prefixes = (x[rows] for x in (live, scores, parents, prefixes))
        alive = sent_to(device, living.flatten().nonzero()[:, 0])
        states = decoder.step(prefixes[..., -1], parents, alive)

    found = finished.best()
    are_numbers = all(math.isfinite(each.score) for each in found)
    require(are_numbers, f"model {model.source.name} gives scores that are not numbers.")
    return found


def output_limit(source: Tokens, settings: DecodeSettings, most: int) -> int:
    return min(int(settings.max_length_ratio * len(source)) + EXTRA_TOKENS, most)


def best_continuations(
    log_probs: Tensor, alive: Tensor, scores: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the totals, parent beams and tokens of each sentence's `count` best continuations."""
    values, tokens = largest(log_probs, count)
    # A dead beam borrows the first row, and its score keeps that from counting.
    rows = alive.new_zeros(scores.shape).put_(alive, torch.arange(len(alive), device=alive.device))
    totals, best = (values[rows] + scores[..., None]).flatten(1).topk(count)
    return totals, best // values.size(1), tokens[rows].flatten(1).gather(1, best)


def _sample(
    log_probs: Tensor, scores: Tensor, draws: Tensor, temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    cumulative = (log_probs / temperature).softmax(-1).cumsum(-1)
    # In (0, total], so that a token without probability is never drawn.
    points = (1 - draws[:, None]).clamp(min=1e-9) * cumulative[:, -1:]
    tokens = torch.searchsorted(cumulative, points)
    return scores + log_probs.gather(1, tokens), torch.zeros_like(tokens), tokens
