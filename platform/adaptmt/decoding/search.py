"""The one search. Greedy decoding and sampling are its cases with a single beam.

Scores, the choice of beams and the stopping rule are those of transformers' `generate` with
`early_stopping=False`. Pruning then gives up the beams that have fallen far behind.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.decoding.beams import NO_TOKEN, Beams, best_continuations, sampled
from adaptmt.decoding.incremental import DECODERS
from adaptmt.decoding.scoring import Queries, Scorer, combined
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import require
from adaptmt.models.batch import Tokens, sent_to
from adaptmt.models.model import Model
from adaptmt.models.network import Network

EXTRA_TOKENS = 10  # lets a very short source grow by more than the ratio
LIKELY_ENDS = 3  # such as the end of a turn, a line feed and a blank line


class Hypothesis(NamedTuple):
    score: float  # the log-probability over length ** length_penalty
    tokens: Tokens


@dataclass(eq=False)
class Request:
    """A sentence to decode. Its result does not depend on the others in its batch."""

    source: Tokens
    scorer: Scorer
    settings: DecodeSettings
    seed: int = 0


class Ended(NamedTuple):
    """Results that are still on the device, since fetching them would make a GPU's host wait."""

    requests: Sequence[Request]
    scores: Tensor
    tokens: Tensor


class _Running(NamedTuple):
    request: Request
    began: int  # at this step of the search
    last: int  # the step at which it reaches its limit
    dice: random.Random | None


class Search:
    """On a CPU, sentences can join at any step, which is continuous batching.

    They may differ in their scorers and their settings, but not in what `kind_of` returns.
    """

    def __init__(self, model: Model, network: Network, settings: DecodeSettings) -> None:
        self._model, self._device, self._settings = model, network.device, settings
        tokenizer, self._decoder = model.tokenizer, DECODERS[network.device.type](network)
        # A decoder-only model reads its prompt in one pass, up to the last token.
        self._first, *self._forced = tokenizer.start[-1:] if tokenizer.prompt else tokenizer.start
        self._banned, self._ends = map(self._longs, (model.banned_tokens, tokenizer.end_tokens))
        is_end = self._ends.new_zeros(network.head.output.out_features, dtype=torch.bool)
        self._is_end = is_end.index_fill_(0, self._ends, True)
        # Enough for a full beam to go on, even if every hypothesis has its likeliest ends here.
        self._candidates = (1 + min(len(self._ends), LIKELY_ENDS)) * settings.beams
        self._running: list[_Running] = []
        self._step = 0

    @property
    def requests(self) -> list[Request]:
        return [each.request for each in self._running]

    def add(self, requests: Sequence[Request]) -> None:
        tokenizer, beams = self._model.tokenizer, self._settings.beams
        most, forced = tokenizer.max_target_tokens, len(self._forced)
        limits = [output_limit(x.source, x.settings, most) + forced for x in requests]
        self._decoder.add([tokenizer.example(x.source, []) for x in requests], beams, max(limits))
        own = torch.tensor([(x.settings.length_penalty, x.settings.margin) for x in requests])
        new = Beams.starting(
            self._longs(limits)[:, None], sent_to(self._device, own.float()), beams, self._first
        )
        living = (torch.arange(beams) == 0).expand(len(requests), -1)
        if self._running:
            new, living = self._beams.joined(new), torch.cat([self._living, living])
        self._beams: Beams = new
        self._living: Tensor = living  # on the host
        self._running += [
            _Running(x, self._step, self._step + limit, _dice_for(x))
            for x, limit in zip(requests, limits, strict=True)
        ]
        self._last_added, self._deadlines = self._step, {each.last for each in self._running}
        requests = self.requests
        self._prunes = any(each.settings.margin < math.inf for each in requests)
        self._score = combined([x.scorer for x in requests], [x.source for x in requests])
        self._numbers = torch.arange(len(requests), device=self._device)  # as the scorer has them

    def step(self) -> Ended | None:
        """Give every sentence its next token, and return those that have ended."""
        beams, self._step = self._beams, self._step + 1
        alive = sent_to(self._device, self._living.flatten().nonzero()[:, 0])
        rows, states = (
            alive // self._settings.beams,
            self._decoder.step(beams.tokens, beams.parents, alive),
        )
        queries = Queries(states, beams.prefixes.flatten(0, 1)[alive], self._numbers[rows])
        log_probs = self._constrained(self._score(queries), rows)
        if self._settings.sample:
            draws = sent_to(self._device, torch.tensor([*map(self._draw, self._running)]))
            found = sampled(log_probs, beams.scores, draws, self._settings.temperature)
        else:
            found = best_continuations(log_probs, alive, beams.scores, self._candidates)
        self._beams, living = beams.extended(found, self._is_end, len(self._forced), self._prunes)
        self._living = living.cpu()  # all that the host asks of a GPU
        return None if self._living[:, 0].all() else self._drop(~self._living[:, 0])

    def _constrained(self, log_probs: Tensor, rows: Tensor) -> Tensor:
        model, age = self._model, self._step - self._last_added
        log_probs.index_fill_(1, self._banned, -torch.inf)
        if model.renormalises:
            torch.log_softmax(log_probs, -1, out=log_probs)
        if model.tokenizer.prompt and age == 1:  # a model may like to begin with a blank line
            is_first = self._beams.lengths[rows] == 1
            log_probs.masked_fill_(is_first & self._is_end, -torch.inf)
        for length, token in enumerate(self._forced, 1):
            if age <= length:
                _force(log_probs, self._beams.lengths[rows] == length, token)
        if model.forces_eos and self._step in self._deadlines:
            must_end = (self._beams.lengths == self._beams.limits)[rows]
            _force(log_probs, must_end, model.tokenizer.eos)
        return log_probs

    def _draw(self, running: _Running) -> float:
        is_free = self._step - running.began > len(self._forced)
        return running.dice.random() if running.dice and is_free else 0.0

    def _drop(self, has_ended: Tensor) -> Ended:
        gone, beams = has_ended.nonzero()[:, 0], self._beams
        requests, rows = (
            [self._running[x].request for x in gone.tolist()],
            sent_to(self._device, gone),
        )
        ended = Ended(requests, beams.finished[:, 0][rows], beams.best[rows])
        kept = self._decoder.drop(has_ended)
        self._running = [self._running[each] for each in kept.tolist()]
        if self._running:
            oldest, rows = min(each.began for each in self._running), sent_to(self._device, kept)
            self._beams, self._living = beams.only(rows, self._step - oldest), self._living[kept]
            self._numbers = self._numbers[rows]
        return ended

    def _longs(self, values: Sequence[int]) -> Tensor:
        return sent_to(self._device, torch.tensor(values, dtype=torch.long))


def kind_of(settings: DecodeSettings) -> tuple[object, ...]:
    """Return what all the sentences of one search must share."""
    return settings.beams, settings.sample, settings.temperature


def fetched(ended: Sequence[Ended], model: Model) -> dict[Request, Hypothesis]:
    scores = iter(torch.cat([each.scores for each in ended]).tolist())
    tokens = iter(torch.cat([each.tokens.flatten() for each in ended]).tolist())
    found = {
        request: Hypothesis(
            next(scores), [x for x in islice(tokens, each.tokens.size(1)) if x != NO_TOKEN]
        )
        for each in ended
        for request in each.requests
    }
    are_numbers = all(math.isfinite(each.score) for each in found.values())
    require(are_numbers, f"model {model.source.name} gives scores that are not numbers.")
    return found


def output_limit(source: Tokens, settings: DecodeSettings, most: int) -> int:
    return min(int(settings.max_length_ratio * len(source)) + EXTRA_TOKENS, most)


def _dice_for(request: Request) -> random.Random | None:
    return random.Random(f"{request.seed} {request.source}") if request.settings.sample else None


def _force(log_probs: Tensor, rows: Tensor, token: int) -> None:
    """Leave only this token to the rows where the mask, of [rows, 1], is true."""
    log_probs.masked_fill_(rows, -torch.inf)[:, token].masked_fill_(rows[:, 0], 0.0)
