"""What a datastore knows of its source sentences: enough to tell how like them another one is."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from adaptmt.data.formatting import without_formatting
from adaptmt.models.batch import Tokens
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.retrieval import shard
from adaptmt.retrieval.tensor_files import read_tensor, require_sound, write_tensors

HASHES, PRIME = 64, 2**31 - 1
MULTIPLIERS = torch.tensor([pow(48_271, 1000 + number, PRIME) for number in range(HASHES)])
SENTENCES_AT_ONCE = 256
# Zipf's law gives a token's rate in text at large from its rank.
ZIPF_OFFSET, ZIPF_TOTAL = 10, 8
SHIFT_SAMPLE = 10_000
BORROWED = 0.1  # the share of a domain's tokens that come from text at large


def signatures(sentences: Sequence[Tokens]) -> Tensor:
    """Return a MinHash of each sentence's tokens and token pairs, as [sentences, HASHES]."""
    found = torch.full((len(sentences), HASHES), PRIME)
    for start in range(0, len(sentences), SENTENCES_AT_ONCE):
        some = sentences[start : start + SENTENCES_AT_ONCE]
        tokens = torch.tensor([token for each in some for token in each])
        before = torch.tensor([token for each in some for token in (0, *each[:-1])])
        rows = start + torch.repeat_interleave(torch.tensor([len(each) for each in some]))
        for grams in (tokens, (before + 1) * 1_000_003 + tokens):
            scrambled = (grams % PRIME + 2**29) ** 2 % PRIME  # or close ids would hash alike
            hashes = scrambled[:, None] * MULTIPLIERS % PRIME
            found.scatter_reduce_(0, rows[:, None].expand_as(hashes), hashes, "amin")
    return found.to(torch.uint8)


def similarity(first: Tensor, second: Tensor) -> Tensor:
    """Estimate from signatures the share of tokens and token pairs that two sentences share."""
    return (first == second).sum(-1, dtype=torch.uint8) / HASHES


@dataclass(frozen=True)
class Sources:
    """Pairs are in the order of the shards."""

    tokens: Tensor  # [tokens], end to end
    lengths: Tensor  # [pairs]
    signatures: Tensor  # [pairs, HASHES]

    @classmethod
    def of(cls, sentences: Sequence[Tokens]) -> "Sources":
        tokens = torch.tensor([token for each in sentences for token in each], dtype=torch.int32)
        lengths = torch.tensor([len(each) for each in sentences], dtype=torch.int32)
        return cls(tokens, lengths, signatures(sentences))

    @classmethod
    def in_shard(cls, folder: Path, tokenizer: Tokenizer) -> "Sources":
        encoded = tokenizer.encode_sources(
            [without_formatting(x) for x, _ in shard.read_pairs(folder)]
        )
        return cls.of([tokenizer.without_signals(each) for each in encoded])

    @classmethod
    def joined(cls, parts: Iterable["Sources"]) -> "Sources":
        columns = ((each.tokens, each.lengths, each.signatures) for each in parts)
        return cls(*map(torch.cat, zip(*columns, strict=True)))

    @classmethod
    def load(cls, path: Path) -> "Sources":
        found = cls(*(read_tensor(path, each.name).clone() for each in fields(cls)))
        is_sound = (found.lengths > 0).all() and found.lengths.sum() == len(found.tokens)
        require_sound(is_sound, path, "a length")
        return found

    def save(self, path: Path) -> None:
        write_tensors(path, {each.name: getattr(self, each.name) for each in fields(self)})

    def split(self, counts: list[int]) -> list["Sources"]:
        lengths, signed = self.lengths.split(counts), self.signatures.split(counts)
        tokens = self.tokens.split([int(each.sum()) for each in lengths])
        return [Sources(*each) for each in zip(tokens, lengths, signed, strict=True)]

    def only(self, kept: Tensor) -> "Sources":
        by_token = kept.repeat_interleave(self.lengths)
        return Sources(self.tokens[by_token], self.lengths[kept], self.signatures[kept])

    def closest(self, signature: Tensor, count: int = 1) -> dict[int, float]:
        """Return the pairs whose sources are most like this one, each with its similarity."""
        alike = similarity(self.signatures, signature.to(self.signatures.device))
        values, numbers = alike.topk(min(count, len(alike)))
        return dict(zip(numbers.tolist(), values.tolist(), strict=True))

    def typicality(self, sentence: Tokens, ranks: Tensor, left_out: Sequence[int] = ()) -> float:
        """Return the mean log of how much commoner a sentence's tokens are here than at large.

        The pairs in `left_out` are not counted.
        """
        counts, starts, hidden = self._counts, self._starts, Counter[int]()
        for pair in left_out:
            hidden.update(self.tokens[starts[pair] : starts[pair + 1]].tolist())
        total = max(len(self.tokens) - hidden.total(), 1)
        here = torch.tensor([counts.get(each, 0) - hidden[each] for each in sentence]) / total
        at_large = 1 / ((ranks[sentence] + ZIPF_OFFSET) * ZIPF_TOTAL)
        return float(((1 - BORROWED) * here / at_large + BORROWED).log().mean())

    def typicality_shift(self, ranks: Tensor) -> float:
        """Return how much more typical the stored tokens are by these ranks than by their ids."""
        tokens = self.tokens[:: max(1, len(self.tokens) // SHIFT_SAMPLE)].clamp(0, len(ranks) - 1)
        return float(((ranks[tokens] + ZIPF_OFFSET) / (tokens + ZIPF_OFFSET)).log().mean())

    @cached_property
    def _counts(self) -> dict[int, int]:
        return dict(zip(*(x.tolist() for x in self.tokens.unique(return_counts=True)), strict=True))

    @cached_property
    def _starts(self) -> Tensor:
        return torch.cat([torch.zeros(1, dtype=torch.long), self.lengths.cumsum(0)])
