"""Losses by token or by sentence. Averaging over a step is left to the terms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# Logits handled at a time: what fits a CPU's cache, or keeps a GPU busy.
CHUNK_LOGITS = {"cpu": 2**18, "cuda": 2**26}


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Return a loss for each token, from logits of shape [tokens, vocabulary]."""
    floor = smoothing / logits.size(1)

    def smoothed(rows: slice, predicted: Tensor) -> Tensor:
        spread = torch.full_like(predicted, floor)
        return spread.scatter_(1, targets[rows, None], floor + 1 - smoothing)

    return _SoftCrossEntropy.apply(logits, smoothed)


def distillation(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return each token's cross-entropy against the teacher's distribution (the paper's Eq. 1)."""
    return _SoftCrossEntropy.apply(logits, lambda rows, _: teacher_logits[rows].float().softmax(-1))


def partial_distillation(logits: Tensor, tokens: Tensor, probabilities: Tensor) -> Tensor:
    """Return the same, from the teacher's probabilities of [tokens, k] tokens only.

    What they leave over is shared as the student shares it. So a student that equals its teacher
    has no gradient, where dropping the rest would sharpen it and an even share would flatten it.
    """
    rest = (1 - probabilities.sum(1, keepdim=True)).clamp(min=0)

    def completed(rows: slice, predicted: Tensor) -> Tensor:
        others = predicted.scatter(1, tokens[rows], 0.0)
        others *= rest[rows] / others.sum(1, keepdim=True).clamp(min=1e-30)
        return others.scatter_(1, tokens[rows], probabilities[rows])

    return _SoftCrossEntropy.apply(logits, completed)


def contrastive(
    anchors: Tensor, positives: Tensor, negatives: Tensor | None, temperature: float
) -> Tensor:
    """Return the paper's Eq. 3 for each sentence, on features of shape [sentences, model].

    Every row of `negatives` counts against every anchor. An anchor's own row is its hard negative.
    Without them, the other anchors are the negatives.
    """
    anchors, positives = (functional.normalize(each, dim=-1) for each in (anchors, positives))
    # Cosines near 1, divided by a small temperature, need more digits than bf16 has.
    with torch.autocast(anchors.device.type, enabled=False):
        if negatives is None:
            apart = (anchors @ anchors.T).fill_diagonal_(-torch.inf)
        else:
            apart = anchors @ functional.normalize(negatives, dim=-1).T
        similarities = torch.cat([torch.linalg.vecdot(anchors, positives)[:, None], apart], 1)
    return -(similarities / temperature).log_softmax(1)[:, 0]


class _SoftCrossEntropy(torch.autograd.Function):
    """Works out its gradient, predicted minus wanted, while each chunk is at hand.

    Autograd would make several fp32 copies of all the logits, in memory and in time.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, wanted_for: Callable[[slice, Tensor], Tensor]) -> Tensor:
        size = max(1, CHUNK_LOGITS[logits.device.type] // logits.size(1))
        gradient, losses = torch.empty_like(logits), []
        for start in range(0, len(logits), size):
            rows = slice(start, start + size)
            log_probs = logits[rows].float().log_softmax(-1)
            predicted = log_probs.softmax(-1)
            wanted = wanted_for(rows, predicted)
            losses.append(-log_probs.mul_(wanted).sum(-1))
            gradient[rows] = predicted.sub_(wanted)
        ctx.gradient = gradient
        return torch.cat(losses)

    @staticmethod
    def backward(ctx: Any, *by_token: Tensor) -> tuple[Tensor, None]:
        return ctx.gradient.mul_(by_token[0][:, None].to(ctx.gradient.dtype)), None
