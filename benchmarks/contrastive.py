"""What SCD's contrastive term sees, and where its gradient points.

A term can only help if its gradient agrees with that of the loss on unseen pairs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

import torch
from torch import Tensor

import adaptmt
from adaptmt.data.domain import Domain
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.methods.scd import ScdSettings
from adaptmt.models.batch import Example, by_example
from adaptmt.models.network import Network
from adaptmt.report.tables import Table, number
from adaptmt.training import losses
from adaptmt.training.teacher_cache import Space, TeacherCache, sentence_features
from adaptmt.training.terms import cross_entropies
from continual import PAIRS, THREE_DOMAINS
from tables import table
from workspace import LANGUAGES, Workspace

SENTENCES, BATCH = 96, 8

BatchLoss = Callable[[Network, slice], Tensor]


def gradient(network: Network, loss: BatchLoss, count: int) -> Tensor:
    """Return the gradient of the mean loss over batches, up to a factor that all losses share."""
    network.zero_grad()
    for start in range(0, count, BATCH):
        loss(network, slice(start, start + BATCH)).mean().backward()
    return torch.cat([each.grad.to_dense().flatten() for each in network.parameters()]).double()


def supervised(examples: Sequence[Example], network: Network, rows: slice) -> Tensor:
    return cross_entropies(network.head(network(examples[rows])), examples[rows])


def placed(centre: Tensor, axes: Tensor, features: Tensor) -> Tensor:
    return (features - centre) @ axes


def measure(at: Workspace) -> Table:
    old, new = names = THREE_DOMAINS[:2]
    job = at.train(PAIRS, {"domains": names, "methods": ["single", "scd"], "seeds": [0]})

    def load(method: str, domain: str) -> Translator:
        folder = job.folder(method, domain, "model")
        return adaptmt.load(folder, *LANGUAGES, precision="fp32").translator

    teacher, rival, student = load("single", old), load("single", new), load("scd", new)
    domains = [Domain(at.data / "domains" / each, *LANGUAGES) for each in names]
    tests = [teacher.tokenizer.examples(each.test) for each in domains]
    taught = teacher.examples(domains[0].dev.sources.lines, DecodeSettings(beam=1))
    examples = [piece for each in taught for piece in each]
    count = min(SENTENCES, len(examples), *map(len, tests))

    states = teacher.states(examples)
    positives, negatives = (sentence_features(x, "mean") for x in (states, rival.states(examples)))
    cache = TeacherCache(examples, states, negatives)
    spaces = {kind: partial(placed, *cache.space(kind, "mean")) for kind in get_args(Space)}

    def cosines(shift: int) -> list[float | None]:
        pairs = ((into(positives), into(negatives).roll(shift, 0)) for into in spaces.values())
        return [*(float(torch.cosine_similarity(*each).mean()) for each in pairs), None]

    def contrastive(space: str, network: Network, rows: slice) -> Tensor:
        anchors = sentence_features(by_example(network(examples[rows]), examples[rows]), "mean")
        anchors, near, far = map(spaces[space], (anchors, positives[rows], negatives[rows]))
        return losses.contrastive(anchors, near, far, ScdSettings.temperature)

    def distillation(network: Network, rows: slice) -> Tensor:
        logits = network.head(network(examples[rows]))
        return losses.distillation(logits, teacher.network.head(torch.cat(states[rows])))

    def compared(translator: Translator) -> tuple[list[float], list[float]]:
        """Return each term's norm over the new domain's, and its cosine to the old domain's."""
        network, norms, agreements = translator.model.network, [], []
        on_old, on_new = (gradient(network, partial(supervised, each), count) for each in tests)
        for term in (*(partial(contrastive, each) for each in spaces), distillation):
            found = gradient(network, term, count)
            norms.append(float(found.norm() / on_new.norm()))
            agreements.append(float(torch.cosine_similarity(found, on_old, 0)))
        return norms, agreements

    (at_first, _), (at_last, agreements) = compared(teacher), compared(student)
    rows: list[tuple[str, Sequence[float | None], str]] = [
        ("the teacher's cosine to the hard negative", cosines(0), "z.3f"),
        ("to the easy negatives", cosines(1), "z.3f"),
        ("the gradient's norm over cross-entropy's, at the start of a stage", at_first, ".1f"),
        ("at its end", at_last, ".1f"),
        ("its cosine to the gradient of the old domain's loss, at the end", agreements, "z.2f"),
    ]
    return table(
        [f"From {old} to {new}", *spaces, "distillation"],
        ([title, *(number(each, style) for each in values)] for title, values, style in rows),
    )
