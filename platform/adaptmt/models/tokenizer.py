"""Text to tokens and back, for one model and one direction."""

import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from adaptmt.data.formatting import without_formatting
from adaptmt.errors import AdaptmtError, require
from adaptmt.models.batch import Example, Tokens
from adaptmt.models.families import context_length, family_of
from adaptmt.models.languages import Signals
from adaptmt.models.prompts import Frame, Prompt, prompt_for
from adaptmt.models.source import ModelSource
from adaptmt.models.token_ranks import token_ranks

T5_MAX_TOKENS = 512  # its positions are relative, so its config states no limit
DIGIT = re.compile(r"^(?!<0x).*\d")  # but not in the name of a byte
WORD_MARKS = re.compile("^\u2581|</w>$")
LINE_FEED = re.compile("\n|\u010a|^<0x0A>$")  # as it is, in byte-level BPE, or as a spare byte
NO_TOKEN = -1
LOST_CHARACTERS = 16  # the most that one token stands for, if it is not found in its text
NO_BREAK_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")


class Tokenizer:
    """Loads no weights, so it is also the quick check of a model and its languages."""

    def __init__(self, source: ModelSource, src: str, tgt: str) -> None:
        from transformers import AutoConfig, AutoTokenizer

        self._model, self.template = source.name, source.template()
        with self._blaming_the_model():
            config = AutoConfig.from_pretrained(source.whole.small_files(), trust_remote_code=False)
            self.family, self.config = family_of(config), config.get_text_config()
            self.pretrained: Any = AutoTokenizer.from_pretrained(
                source.tokenizer_files(), trust_remote_code=False
            )
            require(
                not (self.template and self.family.signals),
                "only a decoder-only model takes a prompt.",
            )
        unknown, added = self.pretrained.unk_token_id, self.pretrained.added_tokens_decoder.items()
        self.unknown: int = NO_TOKEN if unknown is None else unknown
        self._control = {*self.pretrained.all_special_ids, *(k for k, x in added if x.special)}
        self._set_direction(src, tgt)

    def turned(self, src: str, tgt: str) -> "Tokenizer":
        """Return the same for another direction, without loading the tokenizer again."""
        other = copy.copy(self)
        other._set_direction(src, tgt)
        return other

    def encode_sources(self, lines: Sequence[str]) -> list[Tokens]:
        if self.prompt:
            return self.prompt.source.encode(partial(self._encode, self.pretrained), lines)
        return [[*self.source_prefix, *x, self.eos] for x in self._encode(self.pretrained, lines)]

    def without_signals(self, source: Tokens) -> Tokens:
        """Return an encoded source, less what tells the model its task or language."""
        return source[len(self.source_prefix) :]

    def encode_targets(self, lines: Sequence[str]) -> list[Tokens]:
        if self.prompt:
            return self.prompt.target.encode(partial(self._encode, self.pretrained), lines)
        return [[*each, self.eos] for each in self.encode_words(lines, is_target=True)]

    def encode_words(self, words: Sequence[str], is_target: bool) -> list[Tokens]:
        """Return the tokens that words have in the middle of a sentence."""
        own = self._signals.target_tokenizer if is_target else None
        encode = partial(self._encode, own or self.pretrained)
        return Frame(space=True).encode(encode, words) if self.prompt else encode(words)

    def example(self, source: Tokens, target: Tokens) -> Example:
        return Example(source, target, self.start, self.prompt.prefix if self.prompt else ())

    def encode_pairs(
        self, pairs: Sequence[tuple[str, str]], as_they_are: bool = False
    ) -> dict[int, Example]:
        """Return the pairs that fit the model, by their index, and by default as plain text."""
        plain = str if as_they_are else without_formatting
        sources = self.encode_sources([plain(source) for source, _ in pairs])
        targets = self.encode_targets([plain(target) for _, target in pairs])
        return {
            index: self.example(source, target)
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

    def letters_of(self, source: Tokens) -> str:
        """Return a source's text in lower case, perhaps without its spaces."""
        return (
            self.decode(source) if self.prompt else "".join(self.pieces(source, False))
        ).casefold()

    def offsets(self, text: str, tokens: Tokens, is_target: bool) -> list[tuple[int, int]]:
        """Return where in a text each of its tokens lies. Many tokenizers cannot say so themselves.

        A token that is not found, such as an unknown one, gets all between its neighbours.
        """
        found, position, lost = list[tuple[int, int]](), 0, 0
        for piece in self.pieces(tokens, is_target):
            start = text.find(piece, position, position + len(piece) + 1 + LOST_CHARACTERS * lost)
            if start < 0 or not piece:
                lost += 1
                continue
            found += [(position, start)] * lost + [(start, start + len(piece))]
            position, lost = start + len(piece), 0
        return found + [(position, len(text))] * lost

    def pieces(self, tokens: Tokens, is_target: bool) -> list[str]:
        """Return the text of each token, without the marks of a word's start or end."""
        if self.prompt:  # the names of byte-level tokens are not their text
            return [self.pretrained.decode([each]).strip() for each in tokens]
        target_names = self.pretrained.convert_ids_to_tokens
        names = target_names(tokens) if is_target else map(self._source_names.get, tokens)
        return [WORD_MARKS.sub("", each or "") for each in names]

    @cached_property
    def end_tokens(self) -> list[int]:
        """A decoder-only model may go on chatting, but a translation ends with its line."""
        if not self.prompt:
            return [self.eos]
        names = self.pretrained.get_vocab().items()
        line_feeds = (id_ for name, id_ in names if LINE_FEED.search(name))
        # A tokenizer may have more tokens than its model.
        return sorted(
            x for x in {self.eos, *self._control, *line_feeds} if x < self.config.vocab_size
        )

    @cached_property
    def _source_names(self) -> dict[int, str]:
        return {id_: name for name, id_ in self.pretrained.get_vocab().items()}

    def _set_direction(self, src: str, tgt: str) -> None:
        self.src, self.tgt, signals = src, tgt, self.family.signals
        with self._blaming_the_model():
            self._signals = (
                signals(self.config, self.pretrained, src, tgt) if signals else Signals()
            )
            self.prompt = None if signals else prompt_for(self.template, self.pretrained, src, tgt)
            if self.prompt:
                self._follow_prompt(self.prompt)
            else:
                self._follow_config()
        self.source_prefix: Tokens = self._signals.source_prefix
        self.prompts, self.breaks_off_at = self._signals.prompts, self._signals.breaks_off_at

    def _follow_config(self) -> None:
        first = getattr(self.config, "decoder_start_token_id", None)
        first = self.config.pad_token_id if first is None else first
        # What the decoder is given before it chooses anything.
        self.start: Tokens = [first, *self._signals.target_prefix]
        self.eos: int = self.config.eos_token_id
        self.max_source_tokens: int = getattr(self.config, "max_position_embeddings", T5_MAX_TOKENS)
        self.max_target_tokens: int = self.max_source_tokens - len(self.start)

    def _follow_prompt(self, prompt: Prompt) -> None:
        self.start, (self.eos,) = prompt.start, prompt.target.end
        length = context_length(self.config)
        room = length - len(prompt.prefix) - len(prompt.start)
        require(room >= length // 4, f"the prompt may take at most {length - length // 4} tokens.")
        self.max_source_tokens = self.max_target_tokens = room // 2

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
        plain = (
            [self.unknown if x in self._control else x for x in y] for y in encoded["input_ids"]
        )
        return [[each for each in tokens if each != NO_TOKEN] for tokens in plain]
