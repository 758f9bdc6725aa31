"""Text to tokens and back, for one model and one direction."""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from adaptmt.data.formatting import without_formatting
from adaptmt.errors import AdaptmtError, require
from adaptmt.models.batch import Example, Tokens
from adaptmt.models.families import family_of
from adaptmt.models.source import ModelSource
from adaptmt.models.token_ranks import token_ranks

T5_MAX_TOKENS = 512  # its positions are relative, so its config states no limit
DIGIT = re.compile(r"^(?!<0x).*\d")  # but not in the name of a byte
WORD_MARKS = re.compile("^\u2581|</w>$")
LOST_CHARACTERS = 16  # the most that one token stands for, if it is not found in its text
NO_BREAK_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")


class Tokenizer:
    """Loads no weights, so it is also the quick check of a model and its languages."""

    def __init__(self, source: ModelSource, src: str, tgt: str) -> None:
        from transformers import AutoConfig, AutoTokenizer

        self._model, folder = source.name, source.small_files()
        with self._blaming_the_model():
            self.config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self._family = family_of(self.config)
            self.pretrained: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._set_direction(src, tgt)
        self.eos: int = self.config.eos_token_id
        self.unknown: int = self.pretrained.unk_token_id
        positions = getattr(self.config, "max_position_embeddings", T5_MAX_TOKENS)
        self.max_source_tokens: int = positions
        self.max_target_tokens: int = positions - len(self.start)
        self._control = set(self.pretrained.all_special_ids)

    def turned(self, src: str, tgt: str) -> "Tokenizer":
        """Return the same for another direction, without loading the tokenizer again."""
        other = copy.copy(self)
        other._set_direction(src, tgt)
        return other

    def encode_sources(self, lines: Sequence[str]) -> list[Tokens]:
        return [self.source_prefix + tokens for tokens in self._encode(self.pretrained, lines)]

    def without_signals(self, source: Tokens) -> Tokens:
        """Return an encoded source, less what tells the model its task or language."""
        return source[len(self.source_prefix) :]

    def encode_targets(self, lines: Sequence[str]) -> list[Tokens]:
        return self._encode(self._signals.target_tokenizer or self.pretrained, lines)

    def encode_pairs(
        self, pairs: Sequence[tuple[str, str]], as_they_are: bool = False
    ) -> dict[int, Example]:
        """Return the pairs that fit the model, by their index, and by default as plain text."""
        plain = str if as_they_are else without_formatting
        sources = self.encode_sources([plain(source) for source, _ in pairs])
        targets = self.encode_targets([plain(target) for _, target in pairs])
        return {
            index: Example(source, target, self.start)
            for index, (source, target) in enumerate(zip(sources, targets, strict=True))
            if self.fits(len(source), len(target))
        }

    def examples(self, pairs: Iterable[tuple[str, str]]) -> list[Example]:
        """Return the pairs that fit the model, of which there must be one."""
        found = list(self.encode_pairs(list(pairs)).values())
        self.require_some(len(found))
        return found

    def fits(self, source_length: Any, target_length: Any) -> Any:
        """Tell whether a pair fits the model. The lengths may be arrays."""
        return (source_length <= self.max_source_tokens) & (target_length <= self.max_target_tokens)

    def require_some(self, fitting: int) -> None:
        direction = f"{self.src}-{self.tgt}"
        require(fitting > 0, f"all of a domain's {direction} text is too long for the model.")

    @cached_property
    def source_ranks(self) -> Tensor:
        return token_ranks(self.pretrained, self.eos)

    @cached_property
    def digit_tokens(self) -> Tensor:
        """The ids of the target tokens that have a digit in them."""
        size = getattr(self.config, "tgt_vocab_size", None) or len(self.pretrained)
        tokens = enumerate(self.pretrained.convert_ids_to_tokens(list(range(size))))
        found = [id_ for id_, token in tokens if DIGIT.search(token or "")]
        return torch.tensor(sorted(set(found) - self._control), dtype=torch.long)

    def decode(self, tokens: Tokens, unknown: str = "") -> str:
        """`unknown` is written for each unknown token."""
        hidden = self._control - {self.unknown} if unknown else self._control
        text = self.pretrained.decode(
            [token for token in tokens if token not in hidden], clean_up_tokenization_spaces=False
        )
        if unknown and self.unknown in tokens:
            text = text.replace(self.pretrained.unk_token, unknown)
        return " ".join(text.split())

    def offsets(self, text: str, tokens: Tokens, is_target: bool) -> list[tuple[int, int]]:
        """Return where in a text each of its tokens lies. Many tokenizers cannot say so themselves.

        A token that is not found, such as an unknown one, gets all between its neighbours.
        """
        target_names = self.pretrained.convert_ids_to_tokens
        names = target_names(tokens) if is_target else map(self.source_names.get, tokens)
        found, position, lost = list[tuple[int, int]](), 0, 0
        for name in names:
            piece = WORD_MARKS.sub("", name or "")
            start = text.find(piece, position, position + len(piece) + 1 + LOST_CHARACTERS * lost)
            if start < 0 or not piece:
                lost += 1
                continue
            found += [(position, start)] * lost + [(start, start + len(piece))]
            position, lost = start + len(piece), 0
        return found + [(position, len(text))] * lost

    @cached_property
    def source_names(self) -> dict[int, str]:
        """The text of each source token, without the marks of a word's start or end."""
        return {id_: WORD_MARKS.sub("", name) for name, id_ in self.pretrained.get_vocab().items()}

    def _set_direction(self, src: str, tgt: str) -> None:
        self.src, self.tgt = src, tgt
        with self._blaming_the_model():
            self._signals = self._family.signals(self.config, self.pretrained, src, tgt)
        self.source_prefix: Tokens = self._signals.source_prefix
        self.prompts, self.breaks_off_at = self._signals.prompts, self._signals.breaks_off_at
        first = getattr(self.config, "decoder_start_token_id", None)
        first = self.config.pad_token_id if first is None else first
        # What the decoder is given before it chooses anything.
        self.start: Tokens = [first, *self._signals.target_prefix]

    @contextmanager
    def _blaming_the_model(self) -> Iterator[None]:
        try:
            yield
        except (AdaptmtError, OSError, TypeError, ValueError) as error:
            raise AdaptmtError(f"model {self._model}: {error}") from None

    def _encode(self, tokenizer: Any, lines: Sequence[str]) -> list[Tokens]:
        if not lines:
            return []
        encoded = tokenizer(
            [line if line.isascii() else line.translate(NO_BREAK_SPACES) for line in lines],
            add_special_tokens=False,
            split_special_tokens=True,
            return_attention_mask=False,
            verbose=False,
        )
        # A `</s>` in the user's text must not end the sentence.
        return [
            [*(self.unknown if token in self._control else token for token in tokens), self.eos]
            for tokens in encoded["input_ids"]
        ]
