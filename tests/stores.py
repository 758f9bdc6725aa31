"""Building and using datastores in this process."""

from dataclasses import replace

import torch

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.retrieval import indexing, shard
from adaptmt.retrieval.datastore import Datastore, Origin, numbered
from adaptmt.retrieval.gate import Gate
from adaptmt.retrieval.gate_fitting import GateSettings, fit_gate
from adaptmt.retrieval.mixing import Mixing
from adaptmt.retrieval.retriever import Retriever
from adaptmt.translation.adapted import AdaptedTranslator

TRUSTING = Mixing(k=1, tau=1.0, lambda_=0.99)
# A tiny model seldom ends, and at the default ratio its output would get ever more room.
DECODE = DecodeSettings(max_length_ratio=1.5)


def build(translator, pairs, folder, mixing=None, dev=(), real=False):
    """In two shards, with a gate unless `mixing` is given. Returns the gate's report.

    Unless the pairs are `real`, a stored source is decoded like any other.
    """
    shards, middle = numbered(folder, "shards", 2), len(pairs) // 2
    for each, some in zip(shards, (pairs[:middle], pairs[middle:]), strict=True):
        shard.write(each, translator, some)
    store, report = indexing.gather(shards, translator.model, folder, gated=not mixing), None
    if not mixing:
        gate, report = fit_gate(
            translator, Retriever(store, translator.device), dev, GateSettings()
        )
        gate.save(folder / "gate.safetensors")
        store = replace(store, gate=folder / "gate.safetensors")
    replace(store, mixing=mixing, origins=(Origin("/data/train", real=real),) * 2).save(folder)
    return report


def replace_gate(folder, k, weights):
    """The new one trusts any text, and is linear in the features that `weights` numbers."""
    gate = Gate(k, (-99.0, -99.0)).requires_grad_(False)
    gate.direct.weight[0, [*weights]] = torch.tensor([*weights.values()])
    gate.direct.bias.fill_(-10.0)
    gate.save(folder / "gate.safetensors")
    return folder


def adapted(translator, *folders):
    return AdaptedTranslator(translator, {each: Datastore.open(each) for each in folders})


def translate(translator, lines, *folders):
    return adapted(translator, *folders).translate(lines, DECODE)


def explain(translator, lines, *folders):
    both = adapted(translator, *folders)
    return both.explain(lines, both.render(lines, DECODE))


def pairs_in(folder):
    return [pair for each in Datastore.open(folder).shards for pair in shard.read_pairs(each)]
