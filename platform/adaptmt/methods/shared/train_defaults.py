"""Working out the training keys that a job leaves open."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from adaptmt.data.text import Corpus
from adaptmt.methods.shared.footprint import Footprint
from adaptmt.models.families import REFERENCE_WIDTH, family_of
from adaptmt.training.settings import TrainSection, TrainSettings

USUAL_EPOCHS = 3  # of a stage that stops early
# Batches double from one size to the next, so a little more text or memory seldom renames a stage.
BATCH_TOKENS = (300, 600, 1200, 2400, 4800, 9600)
MIN_STEPS_AN_EPOCH = 100  # a small corpus learns more from many small steps
WARMUP_SHARE, MIN_WARMUP, MAX_WARMUP = 1 / 15, 5, 4000
MIN_SAMPLE = 1000  # pairs
SHORT_STAGE = 1000  # steps, in which dropout slows learning more than it helps


@dataclass(frozen=True)
class TrainDefaults:
    footprint: Footprint
    free_memory: Callable[[], int | None]  # of a worker, in bytes, if that is known yet

    def resolve(
        self, asked: TrainSection, corpora: Sequence[Corpus], lora_rank: int | None = None
    ) -> TrainSettings:
        footprint, family = self.footprint, family_of(self.footprint.config)
        tokens = sum(map(self._tokens, corpora))
        batch = asked.batch_tokens or self._batch_tokens(tokens / asked.batches_per_step, lora_rank)
        epochs = asked.epochs or USUAL_EPOCHS
        steps = asked.steps or epochs * tokens / (batch * asked.batches_per_step)
        # Under Adam the best rate falls with a model's width.
        rate = family.rate * REFERENCE_WIDTH / footprint.width
        rate *= family.lora_factor if lora_rank else 1
        defaults: dict[str, Any] = {
            "learning_rate": float(f"{rate:.1e}"),
            "lora_rank": lora_rank,
            "warmup_steps": min(max(round(WARMUP_SHARE * steps), MIN_WARMUP), MAX_WARMUP),
            "batch_tokens": batch,
            "label_smoothing": family.label_smoothing,
            "dropout": 0.0 if steps < SHORT_STAGE else None,
        }
        given: dict[str, Any] = {
            each.name: getattr(asked, each.name, None) for each in fields(TrainSettings)
        }
        return TrainSettings(**given | {k: x for k, x in defaults.items() if given[k] is None})

    def surplus(self, settings: TrainSettings, corpora: Sequence[Corpus]) -> int:
        """Return a power of two by which the corpora can shrink, and still outlast a stage."""
        if not settings.steps:
            return 1
        seen = settings.steps * settings.batches_per_step * settings.batch_tokens
        most = min(min(self._tokens(x) / seen, len(x.pairs) / MIN_SAMPLE) for x in corpora)
        return 2 ** max(math.floor(math.log2(most)), 0)

    def _tokens(self, corpus: Corpus) -> float:
        return max(map(self.footprint.tokens, (corpus.pairs.sources, corpus.pairs.targets)))

    def _batch_tokens(self, tokens: float, lora_rank: int | None) -> int:
        """Return the largest batch that suits so much text and fits the memory."""
        smallest, *larger = BATCH_TOKENS
        sizes = [each for each in larger if each * MIN_STEPS_AN_EPOCH <= tokens]
        if sizes and (memory := self.free_memory()) is not None:
            shape = self.footprint.shape(lora_rank)
            sizes = [each for each in sizes if shape.fits(memory, each)]
        return max(sizes, default=smallest)
