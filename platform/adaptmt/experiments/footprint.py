"""How much room steps will take, from the model's shape and a sample of each text."""

from functools import cached_property
from statistics import fmean

import torch

from adaptmt.data.text import Text
from adaptmt.experiments.plans.job import Plan
from adaptmt.experiments.step import Step
from adaptmt.experiments.steps.retrieval import Index, Keys
from adaptmt.experiments.steps.stages import ScdPlusStage
from adaptmt.experiments.steps.teaching import Importance, Inheriting, Memorising, Teaching
from adaptmt.experiments.steps.training import ModelStep, Stage
from adaptmt.experiments.steps.translation import Translation
from adaptmt.models.source import SMALL_FILES
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.retrieval.approximate import MAX_SCALAR_KEYS
from adaptmt.retrieval.indexing import MAX_EXACT_KEYS
from adaptmt.storage.paths import children
from adaptmt.training.memory import KEPT_TOKENS

SAMPLED_LINES = 200
MANIFEST_BYTES, LOSS_ROW_BYTES = 1000, 100
TEXT_BYTES, ID_BYTES, CODE_BYTES = 5, 8, 64  # for each token


class Footprint:
    """In bytes. The reverse model's keys are counted as those of the forward model."""

    def __init__(self, plan: Plan) -> None:
        self._source = plan.models[0]
        self._tokenizer = Tokenizer(self._source, plan.job.src, plan.job.tgt)
        self._counted: dict[str, float] = {}

    def of(self, step: Step) -> int:
        return MANIFEST_BYTES + round(self._of_files(step))

    def of_checkpoint(self, stage: Stage) -> int:
        """Weights and Adam's two moments, with a mean for `scd-plus`, and a draft of them all."""
        return 2 * (4 if isinstance(stage, ScdPlusStage) else 3) * 4 * self._weights

    def _of_files(self, step: Step) -> float:
        width = self._tokenizer.config.d_model
        match step:
            case ModelStep():
                losses = LOSS_ROW_BYTES * step.train.steps if isinstance(step, Stage) else 0
                return 4 * self._weights + self._tokenizer_bytes + losses
            case Importance():
                return 2 * self._weights
            case Keys():
                return self._tokens(step.targets) * (2 * width + 4 + 2 * TEXT_BYTES)
            case Index():
                keys = sum(self._tokens(each.targets) for each in step.keys)
                code = width if keys <= MAX_SCALAR_KEYS else CODE_BYTES
                index = keys * (code + ID_BYTES) if keys > MAX_EXACT_KEYS else 0
                return index + (4 * width**2 + 2 * ID_BYTES * keys if step.gated else 0)
            case Teaching():
                return self._tokens(step.translation.text) * (4 * width + 2 * ID_BYTES)
            case Memorising():
                return self._tokens(step.translation.text) * (8 * KEPT_TOKENS + 2 * ID_BYTES)
            case Inheriting():
                return step.file.stat().st_size
            case Translation():
                return self._tokens(step.text) * TEXT_BYTES
        return 0

    def _tokens(self, text: Text) -> float:
        if text.digest not in self._counted:
            sample = list(text.sample(SAMPLED_LINES, seed=0).lines)
            lengths = map(len, self._tokenizer.pretrained(sample)["input_ids"]) if sample else [0]
            self._counted[text.digest] = fmean(lengths) * len(text)
        return self._counted[text.digest]

    @cached_property
    def _weights(self) -> int:
        """Counted without the files, which a dry run does not download."""
        from transformers import AutoModelForSeq2SeqLM

        with torch.device("meta"):
            return AutoModelForSeq2SeqLM.from_config(self._tokenizer.config).num_parameters()

    @cached_property
    def _tokenizer_bytes(self) -> int:
        folder = self._source.small_files()
        return sum(each.stat().st_size for name in SMALL_FILES for each in children(folder, name))
