"""Measuring a network on sentences that its stage does not learn from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from adaptmt.decoding.precision import compute_dtype
from adaptmt.models.batch import Example, by_example, sent_to, token_batches
from adaptmt.models.network import Network
from adaptmt.training import losses
from adaptmt.training.fsdp import rank_and_workers, turns
from adaptmt.training.settings import TrainSettings

# From some examples' logits and their indexes, the loss of each target token.
TokenLosses = Callable[[Tensor, list[int]], Tensor]


class DevSet(NamedTuple):
    examples: Sequence[Example]
    losses: TokenLosses | None = None  # None is the cross-entropy of their targets


class Measured(NamedTuple):
    loss: float  # for a token
    accuracy: float  # the share of target tokens that the network ranks first
    right_tokens: Tensor  # of each sentence


@torch.no_grad()
def measure(network: Network, dev: DevSet, settings: TrainSettings) -> Measured:
    """The workers share the batches, and all of them get the same result."""
    workers, device, was_training = rank_and_workers()[1], network.device, network.training
    dtype = compute_dtype(settings.precision, device)
    sums = torch.zeros(len(dev.examples), 2, device=device)
    network.eval()
    batches = token_batches([each.length for each in dev.examples], 2 * settings.batch_tokens)
    for batch, counts in turns(batches, network):
        examples = [dev.examples[index] for index in batch]
        targets = sent_to(device, torch.tensor([x for each in examples for x in each.target]))
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = network.head(network(examples))
            loss = (
                dev.losses(logits, batch)
                if dev.losses
                else losses.cross_entropy(logits, targets, settings.label_smoothing)
            )
        by_token = torch.stack([loss, (logits.argmax(1) == targets).float()], 1)
        sums[batch] = torch.stack([each.sum(0) for each in by_example(by_token, examples)]) * counts
    network.train(was_training)
    if workers > 1:
        distributed.all_reduce(sums)
    loss, accuracy = sums.sum(0) / sum(len(each.target) for each in dev.examples)
    return Measured(float(loss), float(accuracy), sums[:, 1].cpu())
