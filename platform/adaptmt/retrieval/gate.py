"""The gate: what each neighbour is worth against the model."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from adaptmt.retrieval.forcing import CONTEXT
from adaptmt.retrieval.mixing import by_token
from adaptmt.retrieval.projection import MAX_DISTANCE
from adaptmt.retrieval.retriever import Neighbours, Retriever
from adaptmt.retrieval.sources import Sources, similarity
from adaptmt.retrieval.tensor_files import read_checksum, read_tensor, require_sound, write_tensors

FEATURES, HIDDEN = 16, 32
MAX_K = 256
FIRST_LOG_ODDS = -6.0  # so a gate that learns nothing leaves the model nearly alone


class Likeness(NamedTuple):
    """How like the query each neighbour's pair is. Both are [queries, k]."""

    context: Tensor  # how many of the last tokens its target shares with the output
    source: Tensor  # the similarity of the sources' signatures

    @classmethod
    def of(
        cls, retriever: Retriever, found: Neighbours, prefixes: Tensor, signatures: Tensor
    ) -> "Likeness":
        latest = functional.pad(prefixes, (CONTEXT, 0), value=retriever.eos)[:, -CONTEXT:].flip(1)
        latest = latest.masked_fill(latest < 0, retriever.eos)
        agree = retriever.tokens_before(found.ids, CONTEXT) == latest[:, None]
        theirs = functional.embedding(retriever.pairs_of(found.ids), retriever.sources.signatures)
        return cls(agree.cumprod(-1).sum(-1), similarity(theirs, signatures[:, None]))


def evidence(
    found: Neighbours, likeness: Likeness, log_probs: Tensor, confidence: Tensor, eos: int
) -> Tensor:
    """Return all that the gate is told about each neighbour, as [queries, k, FEATURES].

    `log_probs` is the model's for each neighbour's token, and `confidence` its highest one.
    """
    distances = found.distances.clamp(max=MAX_DISTANCE)
    ballots = [torch.full_like(distances, 1 / distances.size(1)), (-10 * distances).softmax(1)]
    votes = (by_token(torch.stack(ballots, -1), found.tokens) + 1e-3).log()
    shared_context, alike = likeness.context.log1p(), likeness.source.sqrt()
    columns = [
        *(distances, (distances + 0.02).log(), distances[:, :1], distances[:, -1:]),
        *(log_probs.clamp(min=-15), log_probs.exp(), confidence.exp()[:, None]),
        *(*votes.unbind(-1), (found.tokens == eos).float()),
        *(shared_context, shared_context.sign(), shared_context.amax(1, keepdim=True)),
        *(alike, alike.amax(1, keepdim=True), alike.mean(1, keepdim=True)),
    ]
    return torch.stack([each.expand_as(distances) for each in columns], -1)


class Gate(nn.Module):
    def __init__(self, k: int = 0, typical: tuple[float, float] = (0.0, 0.0)) -> None:
        """Trust rises from none to full between the two typicalities in `typical`."""
        super().__init__()
        self._by_ids = False
        self.k, self.typical = nn.Buffer(torch.tensor(k)), nn.Buffer(torch.tensor(typical))
        self.mean, self.spread = nn.Buffer(torch.zeros(FEATURES)), nn.Buffer(torch.ones(FEATURES))
        self.direct, self.hidden = nn.Linear(FEATURES, 1), nn.Linear(FEATURES, HIDDEN)
        self.output = nn.Linear(HIDDEN, 1, bias=False)
        nn.init.zeros_(self.direct.weight)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.direct.bias)

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Gate":
        gate = cls()
        gate._by_ids = read_checksum(path, "typical") is None
        for name, own in gate.state_dict().items():
            stored = read_tensor(path, name)
            is_finite = name == "typical" or stored.isfinite().all()
            require_sound(stored.shape == own.shape and is_finite, path, name)
            own.copy_(stored)
        require_sound(0 < gate.k <= MAX_K, path, "k")
        return gate.to(device).requires_grad_(False)

    def bounds(self, sources: Sources, ranks: Tensor) -> list[float]:
        """Return `typical`. A gate of format 2 has it for tokens that were ranked by their ids."""
        shift = sources.typicality_shift(ranks) if self._by_ids else 0.0
        return [each + shift for each in self.typical.tolist()]

    def save(self, path: Path) -> None:
        write_tensors(path, self.state_dict())

    def forward(self, evidence: Tensor, missing: Tensor) -> Tensor:
        """Return each neighbour's log odds against the model, as [queries, k]."""
        x = (evidence - self.mean) / self.spread
        learnt = self.direct(x) + self.output(functional.silu(self.hidden(x)))
        return (FIRST_LOG_ODDS + learnt[..., 0]).masked_fill(missing, -torch.inf)
