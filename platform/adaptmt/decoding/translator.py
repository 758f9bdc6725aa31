"""A model made ready for inference: lines in, lines or decoder states out."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain

import torch
from torch import Tensor

from adaptmt.decoding.cores import MAX_PROCESSES, in_processes, in_threads
from adaptmt.decoding.precision import DecodePrecision, decoding_dtype, default_device
from adaptmt.decoding.refilling import MIN_LENGTH, decoded, shared_search, shares
from adaptmt.decoding.scoring import Queries, Scorer
from adaptmt.decoding.search import Hypothesis, Request
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.splitting import halved
from adaptmt.errors import require
from adaptmt.models.batch import CACHED_TOKENS, Example, Tokens, by_example, token_batches
from adaptmt.models.model import Model
from adaptmt.models.network import frozen_copy

CPU_BATCH_TOKENS, MAX_GPU_BATCH_TOKENS = 4096, 32_768  # with a beam of 4
GPU_BYTES_A_TOKEN = 2**21  # about thrice what mBART-50 needs


class Translator:
    def __init__(
        self, model: Model, precision: DecodePrecision = "auto", device: torch.device | None = None
    ) -> None:
        self.model, self.tokenizer = model, model.tokenizer
        self.device = device or default_device()
        self.dtype = decoding_dtype(precision, self.device)
        self.network = frozen_copy(model.network, self.device, self.dtype)
        self._batch_tokens = CPU_BATCH_TOKENS
        if self.device.type == "cuda":
            memory = torch.cuda.get_device_properties(self.device).total_memory
            self._batch_tokens = min(memory // GPU_BYTES_A_TOKEN, MAX_GPU_BATCH_TOKENS)

    def log_probs(self, states: Tensor) -> Tensor:
        logits = self.network.head(states).float()
        return torch.log_softmax(logits, -1, out=logits)

    def scorer(self, sources: Sequence[Tokens]) -> Callable[[Queries], Tensor]:
        """Return the scorer of the model alone."""
        return lambda queries: self.log_probs(queries.states)

    def translate(
        self,
        lines: Sequence[str],
        settings: DecodeSettings,
        scorer: Scorer | None = None,
        seed: int = 0,
    ) -> list[str]:
        """Return a line for each line, in order. Blank lines stay blank."""
        return [self.text(each) for each in self.examples(lines, settings, scorer, seed)]

    def examples(
        self,
        lines: Sequence[str],
        settings: DecodeSettings,
        scorer: Scorer | None = None,
        seed: int = 0,
    ) -> list[list[Example]]:
        """Return each line's translation as tokens, in as many pieces as the line needed."""
        unique = [line for line in dict.fromkeys(lines) if line.strip()]
        encoded = zip(unique, self.tokenizer.encode_sources(unique), strict=True)
        pieces = {line: self._pieces(line, tokens) for line, tokens in encoded}
        sources = [piece for each in pieces.values() for piece in each]
        outputs = iter(self.search(sources, settings, scorer, seed))
        found = {
            line: [self.tokenizer.example(piece, next(outputs).tokens) for piece in each]
            for line, each in pieces.items()
        }
        return [found.get(line, []) for line in lines]

    def text(self, pieces: Sequence[Example]) -> str:
        return " ".join(self.tokenizer.decode(each.target) for each in pieces).strip()

    def search(
        self,
        sources: Sequence[Tokens],
        settings: DecodeSettings,
        scorer: Scorer | None = None,
        seed: int = 0,
    ) -> list[Hypothesis]:
        requests = [Request(each, scorer or self.scorer, settings, seed) for each in sources]
        if (shared := shared_search.get()) and shared.takes(settings):
            return shared.decoded(requests)
        room = self.room_for(settings)
        if is_refilled := self.device.type == "cpu":
            batches = shares(sources, room, min(torch.get_num_threads(), MAX_PROCESSES))
        else:
            by_length = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
            lengths = [max(len(source), MIN_LENGTH["cuda"]) for source in sources]
            batches = token_batches(lengths, room, by_length)

        def decode(batch: list[int]) -> list[Hypothesis]:
            some = [requests[index] for index in batch]
            return decoded(self.model, self.network, some, room if is_refilled else math.inf)

        return _in_order(batches, in_processes(_halving(decode), batches, self.device))

    def room_for(self, settings: DecodeSettings) -> int:
        """Return the number of source tokens in a batch."""
        return settings.batch_tokens or self._batch_tokens * 4 // max(settings.beams, 2)

    def states(self, examples: Sequence[Example]) -> list[Tensor]:
        """Return each example's final decoder states, as [target length, model] on the CPU."""
        return self._forced(examples, lambda rows: by_example(self.network(rows).cpu(), rows))

    def source_attention(self, examples: Sequence[Example], heads: Sequence[int]) -> list[Tensor]:
        """Return each example's weights, as [heads, target without its end, source] on the CPU."""
        return self._forced(examples, lambda rows: self.network.source_attention(rows, heads))

    def _forced(
        self, examples: Sequence[Example], work: Callable[[list[Example]], list[Tensor]]
    ) -> list[Tensor]:
        lengths = [example.length for example in examples]
        room = CACHED_TOKENS if self.device.type == "cpu" else self._batch_tokens
        batches = token_batches(lengths, room)

        @torch.no_grad()
        def force(batch: list[int]) -> list[Tensor]:
            return work([examples[index] for index in batch])

        return _in_order(batches, in_threads(_halving(force), batches, self.device))

    def _pieces(self, line: str, tokens: Tokens) -> list[Tokens]:
        """Halve a line until its translation too has room in the model."""
        encode, most = self.tokenizer.encode_sources, self.tokenizer.max_source_tokens // 2
        if len(tokens) <= most:
            return [tokens]
        pieces = halved(line, lambda piece: len(encode([piece.strip()])[0]) <= most)
        return encode([each.strip() for each in pieces if each.strip()])


def _halving[Result](
    work: Callable[[list[int]], list[Result]],
) -> Callable[[list[int]], list[Result]]:
    """Make the work split any batch for which the GPU has no room."""

    def split(batch: list[int]) -> list[Result]:
        # The error holds on to the batch's tensors, so the halves must wait until it is gone.
        with suppress(torch.OutOfMemoryError):
            return work(batch)
        require(len(batch) > 1, "the GPU has no room for even one sentence. Try a smaller beam.")
        return split(batch[: len(batch) // 2]) + split(batch[len(batch) // 2 :])

    return split


def _in_order[Result](batches: list[list[int]], results: list[list[Result]]) -> list[Result]:
    found = dict(zip(chain(*batches), chain(*results), strict=True))
    return [found[index] for index in range(len(found))]
