"""A model made ready for inference: lines in, lines or decoder states out."""

import re
from collections.abc import Callable, Sequence
from itertools import chain

import torch
from torch import Tensor

from adaptmt.decoding.precision import Precision, compute_dtype, default_device
from adaptmt.decoding.search import DecodeSettings, Hypothesis, Queries, Scorer, search
from adaptmt.decoding.threads import side_by_side
from adaptmt.models.batch import Example, Tokens, by_example, token_batches
from adaptmt.models.model import Model
from adaptmt.models.network import frozen_copy

BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}
# Short sentences count as this long, because a row's logits cost the same at any length.
MIN_BATCH_LENGTH = 32
# Where to cut a line that the model cannot take whole: after a sentence, a word, a character.
BREAKS = [re.compile(each) for each in (r"(?<=[.!?])\s|(?<=\u3002).", r"\s", r"(?s)(?<=.).")]


class Translator:
    def __init__(
        self, model: Model, precision: Precision = "auto", device: torch.device | None = None
    ) -> None:
        self.model, self.vocabulary = model, model.vocabulary
        self.device = device or default_device()
        dtype = compute_dtype(precision, self.device)
        self.network = frozen_copy(model.network, self.device, dtype)

    def log_probs(self, states: Tensor) -> Tensor:
        logits = self.network.head(states).float()
        return torch.log_softmax(logits, -1, out=logits)

    def scorer(self, sources: Sequence[Tokens]) -> Callable[[Queries], Tensor]:
        """The model's own."""
        return lambda queries: self.log_probs(queries.states)

    def translate(
        self,
        lines: Sequence[str],
        settings: DecodeSettings,
        scorer: Scorer | None = None,
        seed: int = 0,
    ) -> list[str]:
        """One line for each line, in order. Blank lines stay blank."""
        return [self.text(each) for each in self.examples(lines, settings, scorer, seed)]

    def examples(
        self,
        lines: Sequence[str],
        settings: DecodeSettings,
        scorer: Scorer | None = None,
        seed: int = 0,
    ) -> list[list[Example]]:
        """Each line's translation as tokens, in as many pieces as the line had to be cut into."""
        unique = [line for line in dict.fromkeys(lines) if line.strip()]
        encoded = zip(unique, self.vocabulary.encode_sources(unique), strict=True)
        pieces = {line: self._pieces(line, tokens) for line, tokens in encoded}
        sources = [piece for each in pieces.values() for piece in each]
        outputs = iter(self.search(sources, settings, scorer, seed))
        found = {
            line: [Example(piece, next(outputs).tokens, self.vocabulary.start) for piece in each]
            for line, each in pieces.items()
        }
        return [found.get(line, []) for line in lines]

    def text(self, pieces: Sequence[Example]) -> str:
        return " ".join(self.vocabulary.decode(each.target) for each in pieces).strip()

    def search(
        self,
        sources: Sequence[Tokens],
        settings: DecodeSettings,
        scorer: Scorer | None = None,
        seed: int = 0,
    ) -> list[Hypothesis]:
        scorer = scorer or self.scorer
        lengths = [max(len(source), MIN_BATCH_LENGTH) for source in sources]
        by_length = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        room = BATCH_TOKENS[self.device.type] * (2 if settings.beams == 1 else 1)
        batches = token_batches(lengths, settings.batch_tokens or room, by_length)

        @torch.inference_mode()
        def decode(batch: list[int]) -> list[Hypothesis]:
            rows = [sources[index] for index in batch]
            return search(self.model, self.network, scorer, rows, settings, seed)

        decoded = side_by_side(decode, batches, self.device)
        found = dict(zip(chain(*batches), chain(*decoded), strict=True))
        return [found[index] for index in range(len(sources))]

    @torch.no_grad()
    def states(self, examples: Sequence[Example]) -> list[Tensor]:
        """For each example, the final decoder states along its target: [length, model], on CPU."""
        lengths = [example.length for example in examples]
        found: dict[int, Tensor] = {}
        for batch in token_batches(lengths, BATCH_TOKENS[self.device.type]):
            rows = [examples[index] for index in batch]
            states = self.network(rows).cpu()
            found.update(zip(batch, by_example(states, rows), strict=True))
        return [found[index] for index in range(len(examples))]

    def _pieces(self, line: str, tokens: Tokens) -> list[Tokens]:
        """Halve a line until its translation too has room in the model."""
        if len(tokens) <= self.vocabulary.max_source_tokens // 2 or len(line) < 2:
            return [tokens]
        cuts = next(filter(None, ([m.start() for m in each.finditer(line, 1)] for each in BREAKS)))
        cut = min(cuts, key=lambda position: abs(position - len(line) // 2))
        halves = [half for half in (line[:cut].strip(), line[cut:].strip()) if half]
        encoded = zip(halves, self.vocabulary.encode_sources(halves), strict=True)
        return [piece for half, tokens in encoded for piece in self._pieces(half, tokens)]
