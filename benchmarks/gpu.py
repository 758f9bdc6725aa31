"""Decoding, retrieval, SCD and LoRA on a GPU, with random weights. It needs no Ray or download.

An output has the same length on both sides, and no beam is pruned.
"""

import math
import random
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import transformers
from torch.nn.attention import SDPBackend

from adaptmt.decoding.precision import compute_dtype, default_device
from adaptmt.decoding.search import EXTRA_TOKENS
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.methods.scd import ScdSettings, ScdTerms
from adaptmt.models.batch import Example, Tokens
from adaptmt.models.families import family_of
from adaptmt.models.layers import GPU_ATTENTION
from adaptmt.models.lora import Factors, attach
from adaptmt.models.network import frozen_copy
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Datastore, Origin
from adaptmt.retrieval.gate import Gate
from adaptmt.retrieval.gate_fitting import GateSettings
from adaptmt.retrieval.projection import LdaProjection
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.scorer import RetrievalScorer
from adaptmt.retrieval.sources import Sources
from adaptmt.storage.location import Location
from adaptmt.training import loop, memory
from adaptmt.training.batches import Batches, OldBatches
from adaptmt.training.settings import TrainSettings
from adaptmt.training.teacher_cache import TeacherCache, sentence_features
from adaptmt.training.terms import Objective, Supervised
from harness import Side, Tally, compare
from peers import peft_lora
from peers.padded import source_inputs
from peers.recipe import Recipe

PAD, EOS, FIRST_WORD = 1, 2, 4
LENGTH, OLD_DOMAINS, SINGLE_SENTENCES, RANK = 32, 4, 4, 16
SETTINGS = DecodeSettings(max_length_ratio=1.0, precision="bf16")
WITH_CUDNN = [SDPBackend.CUDNN_ATTENTION, *GPU_ATTENTION]
# What the defaults are compared with.
VARIANTS = {
    "adaptmt": nullcontext,
    "with cuDNN": partial(patch, "adaptmt.models.layers.GPU_ATTENTION", WITH_CUDNN),
    "without CUDA graphs": partial(patch, "adaptmt.decoding.dense.MAX_STATIC_SLOTS", 0),
}


class Scale(NamedTuple):
    sentences: int = 2048
    generate_batches: tuple[int, ...] = (128, 512)
    keys: int = 1_000_000
    training: TrainSettings = TrainSettings(
        steps=20, batch_tokens=4096, batches_per_step=1, dropout=0.0
    )
    shrink: int = 1  # divides widths and vocabularies


# To check this script without a GPU.
TINY = Scale(
    4, (2,), 2048, TrainSettings(steps=1, batch_tokens=64, batches_per_step=1, dropout=0.0), 64
)


def random_model(name: str, shrink: int) -> Any:
    layers, encoder_ffn = (12, 4096) if name == "mBART-50" else (6, 8192)
    shape = {"d_model": 1024, "encoder_ffn_dim": encoder_ffn, "decoder_ffn_dim": 4096}
    shape = {key: value // shrink for key, value in shape.items()}
    for side in ("encoder", "decoder"):
        shape |= {f"{side}_layers": math.ceil(layers / shrink), f"{side}_attention_heads": 16}
    shape |= {"pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": EOS}
    if name == "mBART-50":
        config = transformers.MBartConfig(vocab_size=250_054 // shrink, **shape)
    else:
        sizes = {f"{side}_vocab_size": 42_024 // shrink for side in ("src", "tgt")}
        config = transformers.FSMTConfig(langs=["en", "de"], **sizes, **shape)
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    with default_device():
        return transformers.AutoModelForSeq2SeqLM.from_config(config).to(default_device()).eval()


def sentences(count: int, model: Any) -> list[Tokens]:
    words = model.config.vocab_size
    return [[*each, EOS] for each in torch.randint(FIRST_WORD, words, (count, LENGTH - 1)).tolist()]


def translator_of(pretrained: Any) -> Translator:
    """Stands in for a model that has a tokenizer. It never ends a sentence early."""
    tokenizer = SimpleNamespace(start=[EOS], eos=EOS, max_target_tokens=1024, without_signals=list)
    tokenizer.prompt, tokenizer.end_tokens, tokenizer.letters_of = None, [EOS], str
    tokenizer.example = lambda source, target: Example(source, target, [EOS])
    tokenizer.source_ranks = torch.arange(pretrained.config.vocab_size)
    tokenizer.digit_tokens = torch.arange(FIRST_WORD, 10)
    model = SimpleNamespace(tokenizer=tokenizer, banned_tokens=[EOS], forces_eos=False)
    model.renormalises = False
    model.network = family_of(pretrained.config).network(pretrained).eval()
    model.source = SimpleNamespace(name="random")
    return Translator(model, SETTINGS.precision)


class Generate:
    def __init__(self, name: str, scale: Scale) -> None:
        self._model = random_model(name, scale.shrink).bfloat16()
        self._sources = sentences(scale.sentences, self._model)

    def decode(self, count: int, batch: int) -> None:
        for sources in batched(self._sources[:count], batch):
            self._model.generate(
                **source_inputs(self._model, sources),
                num_beams=SETTINGS.beam,
                min_new_tokens=LENGTH + EXTRA_TOKENS,
                max_new_tokens=LENGTH + EXTRA_TOKENS,
            )


class Decode:
    def __init__(self, name: str, scale: Scale) -> None:
        pretrained = random_model(name, scale.shrink)
        self._translator, self._scorer = translator_of(pretrained), None
        self._sources = sentences(scale.sentences, pretrained)
        self._dice = random.Random(0)
        self._stored = sentences(scale.keys // LENGTH, pretrained)
        pretrained.cpu()  # as the commands keep it

    def decode(self) -> None:
        self._translator.search(self._sources, SETTINGS, self._scorer)

    def decode_singly(self, variant: str) -> None:
        with VARIANTS[variant]():
            for source in self._sources[:SINGLE_SENTENCES]:
                self._translator.search([source], SETTINGS)

    def decode_mixed(self, variant: str) -> None:
        """Lengths differ at each call, and sentences end at different steps, as in real text."""
        mixed = [each[self._dice.randrange(LENGTH - 4) :] for each in self._sources]
        with VARIANTS[variant]():
            self._translator.search(mixed, SETTINGS)

    def add_store(self) -> None:
        """Of random keys, with a gate that trusts it with every sentence."""
        device, values = self._translator.device, torch.tensor(self._stored, dtype=torch.int32)
        width = self._translator.network.head.output.in_features
        keys = torch.randn(values.numel(), width, device=device).half().cpu()
        lengths = torch.full((len(values),), LENGTH, dtype=torch.int32)
        self._scratch = tempfile.TemporaryDirectory()
        folder = Path(self._scratch.name)
        entries = {"keys": keys, "values": values.flatten(), "lengths": lengths}
        shard.save(folder, entries, [("source", "target")] * len(lengths))
        LdaProjection.fit(keys[:8192].float(), values.flatten()[:8192]).save(folder / "space")
        Sources.of(self._stored).save(folder / "sources")
        store = Datastore("random", "", "en", "de", len(keys), (folder,), (Origin(),))
        store = replace(store, space=folder / "space", sources=(folder / "sources",))
        if device.type == "cuda":
            store = replace(store, index=folder / "never read")  # a GPU scans the keys itself
        gate = Gate(GateSettings.k, (-math.inf, -math.inf)).to(device)
        self._scorer = RetrievalScorer(self._translator, [(Retriever(store, device), gate)])


class Train:
    def __init__(self, scale: Scale) -> None:
        self._student, self._scale = random_model("mBART-50", scale.shrink), scale
        count = 4 * scale.training.batch_tokens // LENGTH
        sides = ([sentences(count, self._student) for _ in "st"] for _ in range(1 + OLD_DOMAINS))
        self._new, *self._old = (
            [Example(*pair, [EOS]) for pair in zip(*each, strict=True)] for each in sides
        )

    def by_recipe(self) -> None:
        """On as many tokens of the old domains as adaptmt replays."""
        self._recipe.train(self._new, self._old, ScdSettings.replay_ratio / OLD_DOMAINS)

    def prepare_recipe(self) -> None:
        rival = random_model("mBART-50", self._scale.shrink)
        self._recipe = Recipe(self._student, rival, self._scale.training)

    def by_ours(self) -> None:
        loop.train(
            self._network, self._objective, self._scale.training, 0, Location(Path("no checkpoint"))
        )

    def prepare_ours(self) -> None:
        teacher, settings, scd = (
            translator_of(self._student),
            self._scale.training,
            ScdSettings(beta=0.5),
        )
        self._network, taught = teacher.model.network, map(teacher.states, self._old)
        caches = [
            TeacherCache(examples, states, sentence_features(states, scd.feature))
            for examples, states in zip(self._old, taught, strict=True)
        ]
        head = frozen_copy(self._network.head, teacher.device, torch.bfloat16)
        replay = ScdTerms(caches, OldBatches(self._old, scd.replay_ratio, settings, 0), head, scd)
        self._objective = Objective([Supervised(Batches(self._new, settings, 0)), replay])


class Lora:
    """A Llama of 7 B weights, with a prompt as long as the default one."""

    def __init__(self, scale: Scale, with_peft: bool) -> None:
        sizes = {"hidden_size": 4096, "intermediate_size": 11_008, "vocab_size": 32_000}
        config = transformers.LlamaConfig(
            **{key: value // scale.shrink for key, value in sizes.items()},
            num_hidden_layers=math.ceil(32 / scale.shrink),
        )
        with (device := default_device()):
            model = transformers.AutoModelForCausalLM.from_config(config)
        settings = replace(scale.training, batch_tokens=scale.training.batch_tokens // 8)
        sides = (sentences(4 * scale.training.batch_tokens // LENGTH, model) for _ in "st")
        (prefix,) = sentences(1, model)
        examples = [Example(*each, prefix[:7], prefix) for each in zip(*sides, strict=True)]
        self._batches, self._peft = Batches(examples, settings, 0), None
        if with_peft:
            self._peft = peft_lora.with_lora(model, RANK, compute_dtype(settings.precision, device))
            return
        layers, generator = dict(model.model.named_modules(prefix="model")), torch.Generator()
        linear = {k: x for k, x in layers.items() if isinstance(x, torch.nn.Linear)}
        attach(model, {k: Factors.none_for(x).widened(RANK, generator) for k, x in linear.items()})
        self._network = family_of(config).network(model)
        memory.place(self._network, settings, device)

    def train(self) -> None:
        if self._peft:
            peft_lora.train(self._peft, self._batches)
        else:
            objective, nowhere = Objective([Supervised(self._batches)]), Location(Path("nowhere"))
            loop.train(self._network, objective, self._batches.settings, 0, nowhere)


def warm_then_timed(side: Side, name: str, method: str, *arguments: Any) -> Tally:
    side.call(None, method, *arguments)
    side.call(tally := Tally(name), method, *arguments)
    return tally


def compare_decoding(name: str, scale: Scale) -> None:
    with Side(Generate, name, scale) as side:
        tried = []
        for size in scale.generate_batches:
            side.call(None, "decode", size, size)
            tried.append(Tally(f"generate, batches of {size}"))
            side.call(tried[-1], "decode", scale.sentences, size)
        singly = [warm_then_timed(side, "generate", "decode", SINGLE_SENTENCES, 1)]
    with Side(Decode, name, scale) as side:
        plain = warm_then_timed(side, "adaptmt", "decode")
        best = min(tried, key=lambda each: each.seconds)
        compare(f"{name}, beam {SETTINGS.beam}", scale.sentences, "sentences", [best, plain])
        singly += [warm_then_timed(side, each, "decode_singly", each) for each in VARIANTS]
        compare(f"{name}, one at a time", SINGLE_SENTENCES, "sentences", singly)
        mixed = [warm_then_timed(side, each, "decode_mixed", each) for each in VARIANTS]
        compare(f"{name}, mixed lengths", scale.sentences, "sentences", mixed)
        side.call(None, "add_store")
        retrieving = warm_then_timed(side, f"with {scale.keys:,} keys", "decode")
        compare(f"{name}, the cost of retrieval", scale.sentences, "sentences", [plain, retrieving])


def compare_training(scale: Scale) -> None:
    tallies = []
    for name, way in (("the paper's recipe", "recipe"), ("adaptmt", "ours")):
        with Side(Train, scale) as side:
            side.call(None, f"prepare_{way}")
            tallies.append(warm_then_timed(side, name, f"by_{way}"))
    compare(f"mBART-50, SCD at stage {1 + OLD_DOMAINS}", scale.training.steps, "steps", tallies)


def compare_lora(scale: Scale) -> None:
    tallies = []
    for name, with_peft in (("transformers with PEFT", True), ("adaptmt", False)):
        with Side(Lora, scale, with_peft) as side:
            tallies.append(warm_then_timed(side, name, "train"))
    compare("LoRA on 7 B weights", scale.training.steps, "steps", tallies)


def main(scale: Scale) -> None:
    compare_training(scale)
    compare_lora(scale)
    for name in ("WMT19", "mBART-50"):
        compare_decoding(name, scale)


if __name__ == "__main__":
    if "--tiny" in sys.argv:
        main(TINY)
    elif torch.cuda.is_available():
        print(torch.cuda.get_device_name())
        main(Scale())
    else:
        sys.exit("There is no GPU. --tiny checks this script without one.")
