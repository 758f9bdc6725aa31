"""Fitting a gate by the likelihood of real translations, with one retrieval and no decoding."""

import copy
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example
from adaptmt.retrieval import shard
from adaptmt.retrieval.forcing import forced
from adaptmt.retrieval.gate import Gate, Likeness, evidence
from adaptmt.retrieval.mixing import contributions, log_shares
from adaptmt.retrieval.retriever import Neighbours, Retriever
from adaptmt.retrieval.sources import signatures

ENOUGH_DEV_PAIRS = 100  # with fewer, held-out entries join them
ENOUGH_FOR_A_DOMAIN = 20  # with fewer sentences nothing is typical, and only close matches count
REPEATS = 24  # stored pairs that are not held out, to show what an exact match is worth
# Trust rises between two typicalities. General text seldom reaches these values, so each is used
# if it lies between two quantiles of the domain's own sentences, and else the nearer quantile is.
DISTINCT, QUANTILES = (0.2, 0.5), (0.05, 0.15, 0.3)
# The held-back sentences must gain this many nats a token, over the root of their number. Less may
# be chance, and then too only close matches count.
LEAST_GAIN = 0.35
HELD_BACK_EVERY = 5
STEPS, STEPS_BETWEEN_CHECKS, PATIENCE = 600, 40, 3
BATCH, LEARNING_RATE, WEIGHT_DECAY = 256, 0.02, 0.05


@dataclass(frozen=True)
class GateSettings:
    k: int = 32
    dev_limit: int = 500  # and the most pairs that are held out


class _Case(NamedTuple):
    example: Example
    hidden: Sequence[int] = ()  # stored pairs that it must not see


class _Observations(NamedTuple):
    """A row for each target token."""

    evidence: Tensor
    missing: Tensor  # [rows, k]
    correct: Tensor  # [rows, k]
    by_model: Tensor
    case: Tensor

    def rows(self, which: Tensor) -> "_Observations":
        return _Observations(*(each[which] for each in self))

    def loss(self, gate: Gate) -> Tensor:
        log_odds = gate(self.evidence, self.missing)
        return -contributions(self.by_model, self.correct, log_odds).logsumexp(1).mean()


def fit_gate(
    translator: Translator, retriever: Retriever, dev: Sequence[Pair], settings: GateSettings
) -> tuple[Gate, dict[str, Any]]:
    """Return a gate, and how it does on the sentences that were held back from its training."""
    tokenizer = translator.tokenizer
    cases = [_Case(each) for each in tokenizer.encode_pairs(dev).values()]
    dev_pairs = len(cases)
    if dev_pairs < ENOUGH_DEV_PAIRS:
        held_out = _sample(retriever, settings.dev_limit, "held out")
        twins = _twins(retriever, held_out)
        cases += [_Case(x, twins[i]) for i, x in tokenizer.encode_pairs(held_out).items()]
    typicality = [
        retriever.sources.typicality(
            tokenizer.without_signals(each.example.source), tokenizer.source_ranks, each.hidden
        )
        for each in cases
    ]
    quantiles = torch.tensor(typicality).quantile(torch.tensor(QUANTILES))
    low, high = torch.tensor(DISTINCT).clamp(quantiles[:-1], quantiles[1:]).tolist()
    if min(len(cases), len(retriever.sources.lengths)) < ENOUGH_FOR_A_DOMAIN:
        low = high = math.inf
    repeats = tokenizer.encode_pairs(_sample(retriever, REPEATS, "repeats")).values()
    new = len(cases)
    # However small the datastore, some must be trained on and some held back.
    cases += map(_Case, islice(cycle(repeats), max(len(repeats), HELD_BACK_EVERY)))

    chunks = _observe(translator, retriever, cases, settings.k)
    seen = _Observations(*map(torch.cat, zip(*chunks, strict=True)))
    is_held_back = seen.case % HELD_BACK_EVERY == 0
    torch.manual_seed(0)
    gate = _train(Gate(settings.k, (low, high)), seen.rows(~is_held_back), seen.rows(is_held_back))
    judged = seen.rows(is_held_back & (seen.case < new))
    loss, unaided = float(judged.loss(gate)), float(-judged.by_model.mean())
    if unaided - loss < LEAST_GAIN / math.sqrt(len(judged.case.unique())):
        gate.typical.fill_(math.inf)
    model_share, _ = log_shares(gate(judged.evidence, judged.missing))
    return gate, {
        "k": settings.k,
        "dev_pairs": dev_pairs,
        "held_out_pairs": new - dev_pairs,
        "close_matches_only": bool(gate.typical.isinf().all()),
        "lambda": float(1 - model_share.exp().mean()),
        "perplexity": math.exp(loss),
        "unaided_perplexity": math.exp(unaided),
    }


def _sample(retriever: Retriever, size: int, seed: str) -> list[Pair]:
    count = len(retriever.sources.lengths)
    chosen = set(random.Random(seed).sample(range(count), min(size, count)))
    return [pair for number, pair in enumerate(_stored(retriever)) if number in chosen]


def _stored(retriever: Retriever) -> Iterator[Pair]:
    return (pair for each in retriever.datastore.shards for pair in shard.read_pairs(each))


def _twins(retriever: Retriever, pairs: Sequence[Pair]) -> list[list[int]]:
    """Return for each pair the stored ones with its source or target, which give it away."""
    wanted, found = {side for pair in pairs for side in enumerate(pair)}, defaultdict(set)
    for number, pair in enumerate(_stored(retriever)):
        for side in wanted.intersection(enumerate(pair)):
            found[side].add(number)
    return [sorted(found[0, source] | found[1, target]) for source, target in pairs]


@torch.no_grad()
def _observe(
    translator: Translator, retriever: Retriever, cases: Sequence[_Case], k: int
) -> Iterator[_Observations]:
    sources = [translator.tokenizer.without_signals(each.example.source) for each in cases]
    signed, count = signatures(sources).to(translator.device), len(retriever.sources.lengths)
    hidden = [number * count + pair for number, each in enumerate(cases) for pair in each.hidden]
    forbidden = torch.tensor(hidden, dtype=torch.long, device=translator.device)
    for chunk in forced(translator, [each.example for each in cases]):
        states, prefixes, case = chunk.queries
        wide = retriever.search(states, 2 * k if hidden else k)
        hide = torch.isin(case[:, None] * count + retriever.pairs_of(wide.ids), forbidden)
        distances, order = wide.distances.masked_fill(hide, torch.inf).sort(stable=True)
        found = Neighbours(distances[:, :k], *(each.gather(1, order[:, :k]) for each in wide[1:]))
        log_probs, confidence = chunk.log_probs.gather(1, found.tokens), chunk.log_probs.amax(1)
        likeness = Likeness.of(retriever, found, prefixes, signed[case])
        told = evidence(found, likeness, log_probs, confidence, retriever.eos)
        columns = told, found.distances.isinf(), found.tokens == chunk.targets, chunk.by_model, case
        yield _Observations(*(each.cpu() for each in columns))


@torch.enable_grad()
def _train(gate: Gate, training: _Observations, held_back: _Observations) -> Gate:
    """Stop when the held-back sentences stop gaining, so that a few cannot mislead it."""
    gate.mean.copy_(training.evidence.mean((0, 1)))
    gate.spread.copy_(training.evidence.std((0, 1), correction=0).clamp(min=0.1))
    optimizer = torch.optim.AdamW(gate.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    checks: list[tuple[float, int, Gate]] = []
    for step in range(STEPS + 1):
        if step % STEPS_BETWEEN_CHECKS == 0:
            frozen = copy.deepcopy(gate).requires_grad_(False)
            checks.append((float(held_back.loss(frozen)), step, frozen))
            if step - min(checks)[1] >= PATIENCE * STEPS_BETWEEN_CHECKS:
                break
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
        optimizer.zero_grad()
        training.rows(torch.randint(len(training.case), (BATCH,))).loss(gate).backward()
        optimizer.step()
    return min(checks)[2]
