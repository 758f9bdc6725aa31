"""A running mean of the weights. It lies in the optimiser's state, and so in every checkpoint."""

from torch.optim import Optimizer

# Polynomial-decay averaging, in which the last quarter of the steps make up two thirds of the mean.
RECENCY = 3


def add_to_mean(optimizer: Optimizer, count: int, recency: int = 0) -> None:
    """Add the weights after a step, as the `count`th. A `recency` of 0 gives the plain mean."""
    for weight, state in optimizer.state.items():
        if count == 1:
            state["mean"] = weight.detach().clone()
        else:
            state["mean"].lerp_(weight.detach(), (1 + recency) / (count + recency))


def swap_with_mean(optimizer: Optimizer) -> None:
    for weight, state in optimizer.state.items():
        mean, state["mean"] = state["mean"], weight.detach().clone()
        weight.detach().copy_(mean)  # in place, since it may be a view of a sharded weight
