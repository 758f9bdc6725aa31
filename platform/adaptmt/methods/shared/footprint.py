"""What steps need to know in order to estimate their size, without the model's weights."""

from functools import cached_property
from statistics import fmean
from typing import Any

import torch

from adaptmt.data.text import Text
from adaptmt.models.loading import auto_class
from adaptmt.models.source import SMALL_FILES, ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.storage.paths import children
from adaptmt.training.memory import Shape
from adaptmt.workflow.step import Step

SAMPLED_LINES = 200
MANIFEST_BYTES = 1000
TEXT_BYTES, ID_BYTES = 5, 8  # for each token


class Footprint:
    """The reverse model's keys are counted as those of the forward model."""

    def __init__(self, source: ModelSource, src: str, tgt: str) -> None:
        self._source, self._direction = source, (src, tgt)
        self._counted: dict[str, float] = {}

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """Every plan has a footprint, but a job that trains nothing seldom uses it."""
        return Tokenizer(self._source, *self._direction)

    @property
    def config(self) -> Any:
        return self._tokenizer.config

    @property
    def width(self) -> int:
        return self.config.hidden_size

    def of(self, step: Step) -> int:
        """Estimate the size of a step's artifact in bytes."""
        return MANIFEST_BYTES + round(step.estimated_bytes(self))

    def tokens(self, text: Text) -> float:
        if text.digest not in self._counted:
            sample = list(text.sample(SAMPLED_LINES, seed=0).lines)
            lengths = map(len, self._tokenizer.pretrained(sample)["input_ids"]) if sample else [0]
            self._counted[text.digest] = fmean(lengths) * len(text)
        return self._counted[text.digest]

    @cached_property
    def weights(self) -> int:
        with torch.device("meta"):
            return auto_class(self.config).from_config(self.config).num_parameters()

    def trained_weights(self, lora_rank: int | None) -> int:
        """A layer's matrices have some 18 times its width in rows and columns together."""
        layers = self.config.num_hidden_layers * (1 + self.config.is_encoder_decoder)
        return lora_rank * 18 * self.width * layers if lora_rank else self.weights

    def shape(self, lora_rank: int | None) -> Shape:
        vocabulary = getattr(self.config, "tgt_vocab_size", None) or self.config.vocab_size
        sizes = 2 * self.config.num_hidden_layers, self.width, vocabulary
        return Shape(4 * self.weights, self.trained_weights(lora_rank), *sizes)

    @cached_property
    def model_bytes(self) -> int:
        folder = self._source.whole.small_files()
        small = sum(each.stat().st_size for name in SMALL_FILES for each in children(folder, name))
        return 4 * self.weights + small
