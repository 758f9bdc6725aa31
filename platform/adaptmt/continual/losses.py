"""SCD's three losses, by token or by sentence. Averaging over a step is left to the terms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# Logits handled at a time: what fits a CPU's cache, or keeps a GPU busy.
CHUNK_LOGITS = {"cpu": 2**18, "cuda": 2**26}


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """[tokens], from logits of shape [tokens, vocabulary]."""
    floor = smoothing / logits.size(1)

    def smoothed(rows: slice) -> Tensor:
        spread = torch.full_like(logits[rows], floor, dtype=torch.float32)
        return spread.scatter_(1, targets[rows, None], floor + 1 - smoothing)

    return _SoftCrossEntropy.apply(logits, smoothed)


def distillation(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """[tokens]: cross-entropy against the teacher's whole distribution (Eq. 1 of the paper)."""
    return _SoftCrossEntropy.apply(logits, lambda rows: teacher_logits[rows].float().softmax(-1))


def contrastive(
    anchors: Tensor, positives: Tensor, negatives: Tensor, temperature: float
) -> Tensor:
    """[sentences]: Eq. 3 of the paper, on features of shape [sentences, model].

    Every row of `negatives` counts against every anchor. An anchor's own row is its hard negative.
    """
    anchors, positives, negatives = (
        functional.normalize(each, dim=-1) for each in (anchors, positives, negatives)
    )
    # Cosines near 1, divided by a small temperature, need more digits than bf16 has.
    with torch.autocast(anchors.device.type, enabled=False):
        positive = torch.linalg.vecdot(anchors, positives)[:, None]
        similarities = torch.cat([positive, anchors @ negatives.T], 1)
    return -(similarities / temperature).log_softmax(1)[:, 0]


class _SoftCrossEntropy(torch.autograd.Function):
    """Works out its gradient, predicted minus wanted, while each chunk is at hand.

    Autograd would make several fp32 copies of all the logits, in memory and in time.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, wanted_for: Callable[[slice], Tensor]) -> Tensor:
        size = max(1, CHUNK_LOGITS[logits.device.type] // logits.size(1))
        gradient, losses = torch.empty_like(logits), []
        for start in range(0, len(logits), size):
            rows = slice(start, start + size)
            log_probs, wanted = logits[rows].float().log_softmax(-1), wanted_for(rows)
            losses.append(-(wanted * log_probs).sum(-1))
            gradient[rows] = log_probs.softmax(-1).sub_(wanted)
        ctx.gradient = gradient
        return torch.cat(losses)

    @staticmethod
    def backward(ctx: Any, *by_token: Tensor) -> tuple[Tensor, None]:
        return ctx.gradient.mul_(by_token[0][:, None].to(ctx.gradient.dtype)), None
