"""What SCD's contrastive term sees, and where its gradient points.

    python benchmarks/contrastive.py OUTPUT DOMAINS OLD NEW

OUTPUT holds a job over OLD and then NEW, with `eval.halve_dev=true`, of `single` and a variant `kd`
of `scd` with `scd.beta=0`. A term helps only if its gradient agrees with that of a loss on dev.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor

import adaptmt
from adaptmt.data.domain import Domain
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example, by_example
from adaptmt.models.network import Network
from adaptmt.training import losses
from adaptmt.training.teacher_cache import Space, TeacherCache, sentence_features
from adaptmt.training.terms import cross_entropies

SENTENCES, BATCH = 96, 8
TEMPERATURES = (0.1, 0.02)

BatchLoss = Callable[[Network, slice], Tensor]


def gradient(network: Network, loss: BatchLoss) -> Tensor:
    network.zero_grad()
    for start in range(0, SENTENCES, BATCH):
        (loss(network, slice(start, start + BATCH)).mean() * BATCH / SENTENCES).backward()
    return torch.cat([each.grad.to_dense().flatten() for each in network.parameters()])


def supervised(examples: Sequence[Example], network: Network, rows: slice) -> Tensor:
    return cross_entropies(network.head(network(examples[rows])), examples[rows])


def placed(centre: Tensor, axes: Tensor, features: Tensor) -> Tensor:
    return (features - centre) @ axes


def main(output: str, data: str, old: str, new: str) -> None:
    def load(method: str, *order: str) -> Translator:
        return adaptmt.load(
            output, method=method, order=order, precision="fp32"
        )._adapted.translator

    teacher, rival = load("single", old), load("single", new)
    domains = [Domain(Path(data, x), "en", "de", halved_dev=True) for x in (old, new)]
    dev = [teacher.tokenizer.examples(each.scored("dev")) for each in domains]
    taught = teacher.examples(domains[0].unlabelled.lines, DecodeSettings(beam=1))
    examples = [piece for each in taught for piece in each]
    states = teacher.states(examples)
    positives, negatives = (sentence_features(x, "mean") for x in (states, rival.states(examples)))

    cache = TeacherCache(examples, states, negatives)
    spaces = {kind: partial(placed, *cache.space(kind, "mean")) for kind in get_args(Space)}
    print("space: the teacher's cosine to the hard negative, and to the easy ones")
    for name, into in spaces.items():
        hard, easy = (
            torch.cosine_similarity(into(positives), into(negatives).roll(x, 0)).mean()
            for x in (0, 1)
        )
        print(f"  {name}: {hard:.3f} {easy:.3f}")

    def distillation(network: Network, rows: slice) -> Tensor:
        logits = network.head(network(examples[rows]))
        return losses.distillation(logits, teacher.network.head(torch.cat(states[rows])))

    def contrastive(space: str, temperature: float, network: Network, rows: slice) -> Tensor:
        anchors = sentence_features(by_example(network(examples[rows]), examples[rows]), "mean")
        anchors, near, far = map(spaces[space], (anchors, positives[rows], negatives[rows]))
        return losses.contrastive(anchors, near, far, temperature)

    terms: dict[str, BatchLoss] = {"distillation": distillation} | {
        f"{space}, temperature {each}": partial(contrastive, space, each)
        for space in spaces
        for each in TEMPERATURES
    }
    for moment, student in (("start", teacher), ("end", load("kd", old, new))):
        network = student.model.network
        on_dev = [gradient(network, partial(supervised, each)).double() for each in dev]
        print(f"at the {moment}: norm over that of {new}'s, and cosine to {old}'s and {new}'s")
        for name, term in terms.items():
            found = gradient(network, term).double()
            cosines = (f"{torch.cosine_similarity(found, each, 0):+.2f}" for each in on_dev)
            print(f"  {name}: {found.norm() / on_dev[1].norm():.2f}", *cosines, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
