"""Text to tokens and back, for one model and one direction."""

from collections.abc import Sequence
from typing import Any

from adaptmt.errors import AdaptmtError
from adaptmt.models.batch import Example, Tokens
from adaptmt.models.families import family_of
from adaptmt.models.source import ModelSource

T5_MAX_TOKENS = 512  # its positions are relative, so its config states no limit


class Vocabulary:
    """Loads no weights, so it is also the quick check of a model and its languages."""

    def __init__(self, source: ModelSource, src: str, tgt: str) -> None:
        from transformers import AutoConfig, AutoTokenizer

        folder = source.small_files()
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            family = family_of(config)
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._signals = family.signals(config, self.tokenizer, src, tgt)
        except (AdaptmtError, OSError, TypeError, ValueError) as error:
            raise AdaptmtError(f"model {source.name}: {error}") from None
        self.src, self.tgt = src, tgt
        self.eos: int = config.eos_token_id
        first = getattr(config, "decoder_start_token_id", None)
        first = config.pad_token_id if first is None else first
        # What the decoder is given before it chooses anything.
        self.start: Tokens = [first, *self._signals.target_prefix]
        positions = getattr(config, "max_position_embeddings", T5_MAX_TOKENS)
        self.max_source_tokens: int = positions
        self.max_target_tokens: int = positions - len(self.start)
        self._control = set(self.tokenizer.all_special_ids)

    def encode_sources(self, lines: Sequence[str]) -> list[Tokens]:
        prefix = self._signals.source_prefix
        return [prefix + tokens for tokens in self._encode(self.tokenizer, lines)]

    def encode_targets(self, lines: Sequence[str]) -> list[Tokens]:
        return self._encode(self._signals.target_tokenizer or self.tokenizer, lines)

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> dict[int, Example]:
        """The pairs that fit the model, by their index."""
        sources = self.encode_sources([source for source, _ in pairs])
        targets = self.encode_targets([target for _, target in pairs])
        return {
            index: (source, target)
            for index, (source, target) in enumerate(zip(sources, targets, strict=True))
            if len(source) <= self.max_source_tokens and len(target) <= self.max_target_tokens
        }

    def decode(self, tokens: Tokens) -> str:
        text = self.tokenizer.decode(
            [token for token in tokens if token not in self._control],
            clean_up_tokenization_spaces=False,
        )
        return " ".join(text.split())

    def _encode(self, tokenizer: Any, lines: Sequence[str]) -> list[Tokens]:
        if not lines:
            return []
        encoded = tokenizer(
            list(lines),
            add_special_tokens=False,
            split_special_tokens=True,
            return_attention_mask=False,
            verbose=False,
        )
        # A `</s>` in the user's text must not end the sentence.
        unknown = self.tokenizer.unk_token_id
        return [
            [*(unknown if token in self._control else token for token in tokens), self.eos]
            for tokens in encoded["input_ids"]
        ]
