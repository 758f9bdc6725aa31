"""SCD's three losses, as sums. Dividing by a step's counts is left to the terms."""

import torch
from torch import Tensor
from torch.nn import functional


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """Summed over tokens. Logits are [tokens, vocabulary]."""
    return functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)


def distillation(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """[tokens]: cross-entropy against the teacher's whole distribution (Eq. 1 of the paper)."""
    return functional.cross_entropy(logits, teacher_logits.softmax(-1), reduction="none")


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
