"""The one training loop. In a process group it uses DDP, unless the network is sharded."""

import math
import random
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from adaptmt.decoding.precision import compute_dtype
from adaptmt.errors import require
from adaptmt.models.network import Network
from adaptmt.storage.location import Location
from adaptmt.training import checkpoints
from adaptmt.training.averaging import RECENCY, add_to_mean, swap_with_mean
from adaptmt.training.fsdp import hand_over_gradients, is_sharded, local, rank_and_workers, turns
from adaptmt.training.settings import TrainSettings
from adaptmt.training.stopping import LOWER_RATE, EarlyStopping, set_weights, weights_of
from adaptmt.training.terms import Objective, Term


class SummedLoss(nn.Module):
    """DDP expects one forward call a backward pass, so all the terms run inside this one."""

    def __init__(self, network: Network, terms: Sequence[Term]) -> None:
        super().__init__()
        self.network, self.terms = network, terms

    def forward(self, step: int, batch: int) -> dict[str, Tensor]:
        found = {k: v for term in self.terms for k, v in term(self.network, step, batch).items()}
        total = torch.stack([loss.weight * loss.value for loss in found.values()]).sum()
        return {"total": total} | {name: loss.value.detach() for name, loss in found.items()}


def train(
    network: Network,
    objective: Objective,
    settings: TrainSettings,
    seed: int,
    checkpoint: Location,
    on_step: Callable[[checkpoints.History], None] = lambda history: None,
    pause_at: int | None = None,
    stopping: EarlyStopping | None = None,
) -> checkpoints.History:
    """Train in place, from the checkpoint if there is one, and return each step's losses.

    It runs for `settings.steps`, or else until `stopping` ends it, with the best weights that it
    has checked. A pause leaves a checkpoint, from which a later call goes on as if there had been
    none.
    """
    last = pause_at or settings.steps or sys.maxsize
    rank, workers = rank_and_workers()
    require(workers <= settings.batches_per_step, "there are more workers than batches in a step.")
    if settings.dropout is not None:
        network.set_dropout(settings.dropout)
    optimizer = torch.optim.Adam(
        map(local, network.parameters()), betas=settings.adam_betas, fused=True
    )
    best = weights_of(network) if stopping else []
    history = checkpoints.restore(checkpoint, network, optimizer, best, last)
    loss: nn.Module = SummedLoss(network, objective.terms).train()
    if workers > 1:
        _require_same_step(len(history), network.device)
    if workers > 1 and not is_sharded(network):
        # Every worker has loaded the same weights, so none need to be sent.
        loss = DistributedDataParallel(loss, gradient_as_bucket_view=True, init_sync=False)
    averaged_steps = round(objective.averaged * (settings.steps or 0))

    def has_stopped() -> bool:
        return stopping is not None and stopping.is_over(history)

    saved_at = time.monotonic()
    while (step := len(history)) < last and not has_stopped():
        history.append(_backpropagate(loss, network, settings, seed, step))
        _update(network, optimizer, settings, history)
        objective.after_step()
        if stopping:
            add_to_mean(optimizer, len(history), RECENCY)
            if len(history) % stopping.interval == 0:
                swap_with_mean(optimizer)
                history[-1] |= stopping.validation.check(network)
                if stopping.best_step(history) == len(history):
                    best = weights_of(network)
                swap_with_mean(optimizer)
        elif settings.steps and (count := len(history) - settings.steps + averaged_steps) > 0:
            add_to_mean(optimizer, count)
        is_due = time.monotonic() - saved_at > 60 * settings.checkpoint_minutes
        if _for_any(is_due, network) or len(history) == pause_at or (pause_at and has_stopped()):
            checkpoints.save(checkpoint, network, optimizer, history, best)
            saved_at = time.monotonic()
        if rank == 0:
            on_step(history)
    if stopping and has_stopped():
        stopping.require_no_divergence(history)
        set_weights(network, best)
    elif stopping or (averaged_steps and not pause_at):
        swap_with_mean(optimizer)
    require(
        not _for_any(not all(local(x).isfinite().all() for x in network.parameters()), network),
        f"the weights are not finite after step {len(history)}. {LOWER_RATE}",
    )
    network.eval()
    return history


def _update(
    network: Network,
    optimizer: torch.optim.Optimizer,
    settings: TrainSettings,
    history: checkpoints.History,
) -> None:
    """Apply the gradient of the history's last step."""
    norm = hand_over_gradients(network, parts := optimizer.param_groups[0]["params"])
    require(
        math.isfinite(history[-1]["total"] + float(norm)),
        f"the loss is not finite at step {len(history)}. {LOWER_RATE}",
    )
    nn.utils.clip_grads_with_norm_(parts, settings.max_gradient_norm, norm)
    optimizer.param_groups[0]["lr"] = settings.rate_at(len(history) - 1)
    optimizer.step()
    optimizer.zero_grad()


def _for_any(holds: bool, network: Network) -> bool:
    """Workers that share a sharded network must all take the same branch."""
    if not is_sharded(network):
        return holds
    distributed.all_reduce(count := torch.tensor(int(holds), device=network.device))
    return bool(count)


def _require_same_step(step: int, device: torch.device) -> None:
    """A network file system may show one worker an older checkpoint than the others."""
    bounds = torch.tensor([step, -step], device=device)
    distributed.all_reduce(bounds, distributed.ReduceOp.MAX)
    if bounds.sum():
        raise RuntimeError("the workers of a stage read different checkpoints")


def _backpropagate(
    loss: nn.Module, network: Network, settings: TrainSettings, seed: int, step: int
) -> dict[str, float]:
    """Run this worker's batches, leaving the whole step's gradient on every worker."""
    workers, device = rank_and_workers()[1], network.device
    dtype = compute_dtype(settings.precision, device)
    batches = turns(range(settings.batches_per_step), network)
    totals: dict[str, Tensor] = {}
    for batch, counts in batches:
        # Dropout follows the batch, and not the worker that happens to get it.
        torch.manual_seed(random.Random(f"{seed} dropout {step} {batch}").getrandbits(63))
        hold_back = isinstance(loss, DistributedDataParallel) and batch != batches[-1][0]
        with loss.no_sync() if hold_back else nullcontext():  # type: ignore[operator]
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                found = loss(step, batch)
            found = found if counts else {name: 0 * value for name, value in found.items()}
            (found["total"] * workers).backward()  # DDP averages, and the shares must add up
        totals = {name: totals.get(name, 0) + value.detach() for name, value in found.items()}
    summed = torch.stack(list(totals.values()))
    if workers > 1:
        distributed.all_reduce(summed)
    return dict(zip(totals, summed.tolist(), strict=True))
