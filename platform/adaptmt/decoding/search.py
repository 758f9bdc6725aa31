"""The one search. Greedy decoding and sampling are its cases with a single beam.

Scores, the choice of beams and the stopping rule are those of transformers' `generate` with
`early_stopping=False`.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.decoding.incremental import IncrementalDecoder
from adaptmt.decoding.precision import Precision
from adaptmt.errors import require, require_positive
from adaptmt.models.batch import Tokens
from adaptmt.models.model import Model
from adaptmt.models.network import Network

EXTRA_TOKENS = 10  # lets a very short source grow by more than the ratio
BLOCK = 64


@dataclass(frozen=True)
class DecodeSettings:
    beam: int = 4
    length_penalty: float = 1.0
    max_length_ratio: float = 3.0
    sample: bool = False
    temperature: float = 1.0
    precision: Precision = "auto"
    batch_tokens: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        require_positive(self, "beam", "max_length_ratio", "temperature", "batch_tokens")
        require(self.beam <= BLOCK // 2, f"beam must be at most {BLOCK // 2}, not {self.beam}")

    @property
    def beams(self) -> int:
        return 1 if self.sample else self.beam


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


def search(
    model: Model,
    network: Network,
    scorer: Scorer,
    sources: Sequence[Tokens],
    settings: DecodeSettings,
    seed: int = 0,
) -> list[Hypothesis]:
    """The best hypothesis for each source. None depends on the others in the batch."""
    vocabulary, device = model.vocabulary, network.device
    beams = settings.beams
    ratio, most = settings.max_length_ratio, vocabulary.max_target_tokens
    limits = [min(int(ratio * len(source)) + EXTRA_TOKENS, most) for source in sources]
    forced = len(vocabulary.start) - 1
    decoder = IncrementalDecoder(network, sources, beams, max(limits) + forced)
    for token in vocabulary.start:
        states = decoder.step(torch.full((len(sources), beams), token, device=device))

    dice = [random.Random(f"{seed} {source}") for source in sources] if settings.sample else []
    finished: list[list[Hypothesis]] = [[] for _ in sources]
    live = torch.arange(len(sources), device=device)  # the sentence in each row
    limit = torch.tensor(limits, device=device)
    bar = torch.full((len(sources),), -torch.inf, device=device)  # the worst of a full beam
    prefixes = live.new_empty(len(sources), beams, 0)
    scores = torch.full((len(sources), beams), -torch.inf, device=device)
    scores[:, 0] = 0.0  # the beams start out equal, so only one may count
    score_next = scorer(sources)

    for length in range(1, max(limits) + 1):
        queries = Queries(
            states.flatten(0, 1), prefixes.flatten(0, 1), live.repeat_interleave(beams)
        )
        log_probs = score_next(queries).unflatten(0, scores.shape)
        log_probs[..., model.banned_tokens] = -torch.inf
        at_limit = limit[live] == length
        if model.forces_eos and length in limits:
            log_probs[at_limit] = -torch.inf
            log_probs[at_limit, :, vocabulary.eos] = 0.0
        if settings.sample:
            draws = [dice[sentence].random() for sentence in live.tolist()]
            totals, parents, tokens = _sample(log_probs, scores, draws, settings.temperature)
        else:
            # Twice the beam, so that a full beam goes on even if every hypothesis can end here.
            totals, parents, tokens = best_continuations(log_probs, scores, 2 * beams)
        prefixes = torch.cat([prefixes.take_along_dim(parents[..., None], 1), tokens[..., None]], 2)

        penalty = (length + forced) ** settings.length_penalty
        ends = (tokens == vocabulary.eos) | at_limit[:, None]
        rows, ranks = ends[:, :beams].nonzero(as_tuple=True)
        ended = live[rows], totals[rows, ranks] / penalty, prefixes[rows, ranks]
        for sentence, score, output in zip(*(each.tolist() for each in ended), strict=True):
            kept = sorted([*finished[sentence], Hypothesis(score, output)], reverse=True)[:beams]
            finished[sentence] = kept
            if len(kept) == beams:
                bar[sentence] = kept[-1].score

        scores, ranks = totals.masked_fill(ends, -torch.inf).topk(beams)
        parents, prefixes = parents.gather(1, ranks), prefixes.take_along_dim(ranks[..., None], 1)
        done = scores[:, 0] / penalty <= bar[live]
        if done.all():
            break
        if done.any():
            rows = decoder.drop(done)
            live, scores, parents, prefixes = (x[rows] for x in (live, scores, parents, prefixes))
        states = decoder.step(prefixes[..., -1], parents)

    require(all(finished), f"model {model.source.name} gives scores that are not numbers.")
    return [hypotheses[0] for hypotheses in finished]


def best_continuations(
    log_probs: Tensor, scores: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The totals, parent beams and tokens of each sentence's `count` best continuations.

    They lie in the `count` blocks of the vocabulary with the highest maxima, and taking maxima
    is several times faster than `topk` over everything.
    """
    size = log_probs.size(-1)
    whole = size // BLOCK * BLOCK
    maxima = log_probs[..., :whole].unflatten(-1, (-1, BLOCK)).amax(-1)
    if whole < size:
        maxima = torch.cat([maxima, log_probs[..., whole:].amax(-1, keepdim=True)], -1)
    by_block = (maxima + scores[..., None]).flatten(1)
    blocks = by_block.topk(min(count, by_block.size(1))).indices
    parents = (blocks // maxima.size(-1)).repeat_interleave(BLOCK, 1)
    offsets = torch.arange(BLOCK, device=scores.device)
    tokens = ((blocks % maxima.size(-1) * BLOCK)[..., None] + offsets).flatten(1)
    totals = log_probs.flatten(1).gather(1, parents * size + tokens.clamp(max=size - 1))
    totals = (totals + scores.gather(1, parents)).masked_fill(tokens >= size, -torch.inf)
    totals, best = totals.topk(count)
    return totals, parents.gather(1, best), tokens.gather(1, best).clamp(max=size - 1)


def _sample(
    log_probs: Tensor, scores: Tensor, draws: list[float], temperature: float
) -> tuple[Tensor, Tensor, Tensor]:
    cumulative = (log_probs[:, 0] / temperature).softmax(-1).cumsum(-1)
    # In (0, total], so that a token without probability is never drawn.
    points = (1 - scores.new_tensor(draws)[:, None]).clamp(min=1e-9) * cumulative[:, -1:]
    tokens = torch.searchsorted(cumulative, points)
    return scores + log_probs[:, 0].gather(1, tokens), torch.zeros_like(tokens), tokens
