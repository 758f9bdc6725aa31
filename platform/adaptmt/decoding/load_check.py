"""The check of a model that is used for the first time, on a few lines in its two languages.

Our network must give what transformers gives, and a reduced precision nearly the same.
"""

import hashlib
import logging
import random
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from adaptmt.data.name_lists import parallel_names
from adaptmt.decoding.precision import DecodePrecision, default_device, native_precisions
from adaptmt.decoding.translator import Translator
from adaptmt.errors import require
from adaptmt.models.batch import Example
from adaptmt.models.model import Model
from adaptmt.storage import node_cache
from adaptmt.storage.files import atomic

VERSION = 1  # it is raised when the same model could get another verdict
LINES, NAMES_A_LINE = 4, 5
# Both are mean KL divergences, in nats a token.
MOST_FROM_TRANSFORMERS, MOST_FROM_FP32 = 1e-4, 0.03

log = logging.getLogger(__name__)


def checked_translator(model: Model, precision: DecodePrecision, is_automatic: bool) -> Translator:
    """An automatic precision that spoils the model gives way to the next one up."""
    check, offered = _Check(model), native_precisions(default_device())
    require(
        model.has_adapters or check.divergence("transformers") <= MOST_FROM_TRANSFORMERS,
        f"model {model.source.name} has a feature that adaptmt does not compute as transformers "
        "does, so it is not run.",
    )
    first = offered[0] if precision == "auto" else precision
    for each in offered[offered.index(first) : -1] if is_automatic and first in offered else ():
        translator = Translator(model, each)
        if check.divergence(each, translator) <= MOST_FROM_FP32:
            return translator
        log.warning("%s spoils model %s, so it gets more digits.", each, model.source.name)
        precision = "fp32"
    return Translator(model, precision)


class _Check:
    def __init__(self, model: Model) -> None:
        self._model = model

    def divergence(self, name: str, translator: Translator | None = None) -> float:
        """Return how far a translator, or else transformers, is from our network in fp32."""
        file = self._file_for(name)
        with suppress(OSError, ValueError):
            return float(file.read_text())
        with torch.no_grad():
            other = self._by(translator) if translator else self._by_transformers()
            exact = self._exact[: len(other)]
            found = float(functional.kl_div(other, exact, reduction="batchmean", log_target=True))
        with suppress(OSError), atomic(file) as draft:  # a server's cache may be read-only
            draft.write_text(repr(found))
        return found

    @cached_property
    def _examples(self) -> Sequence[Example]:
        tokenizer = self._model.tokenizer
        names = parallel_names(tokenizer.src, tokenizer.tgt)
        lines = batched(random.Random(0).choices(names, k=LINES * NAMES_A_LINE), NAMES_A_LINE)
        sides = [[", ".join(side) for side in zip(*each, strict=True)] for each in lines]
        return tokenizer.examples((source, target) for source, target in sides)

    @cached_property
    def _exact(self) -> Tensor:
        network = self._model.network
        return network.head(network(self._examples)).log_softmax(-1)

    def _by(self, translator: Translator) -> Tensor:
        return translator.log_probs(translator.network(self._examples)).cpu()

    def _by_transformers(self) -> Tensor:
        source, target, start, prefix = self._examples[0]
        inputs = {"input_ids": source, "decoder_input_ids": [*start, *target[:-1]]}
        if self._model.tokenizer.prompt:
            inputs = {"input_ids": [*prefix, *source, *inputs["decoder_input_ids"]]}
        tensors = {name: torch.tensor([each]) for name, each in inputs.items()}
        logits = self._model.pretrained.eval()(**tensors, use_cache=False).logits
        return logits[0, -len(target) :].log_softmax(-1)

    def _file_for(self, name: str) -> Path:
        """Files are known by their size and time, since hashing them takes as long as a check."""
        model, device = self._model, default_device()
        files = {*model.source.files(), *model.source.whole.files()}
        stamps = sorted((str(x), x.stat().st_size, x.stat().st_mtime_ns) for x in files)
        hardware = device.type, torch.cpu.get_capabilities().get("cpu_name")
        text = model.tokenizer.src, model.tokenizer.tgt, model.tokenizer.template
        key = repr((VERSION, version("transformers"), name, stamps, hardware, text))
        return node_cache.cache() / "checks" / hashlib.sha256(key.encode()).hexdigest()[:20]
