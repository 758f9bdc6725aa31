"""Datastores as a translation memory: exact matches, and fuzzy ones that an output has copied."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from torch import Tensor

from adaptmt.data.formatting import without_formatting
from adaptmt.data.normalising import normalised
from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Origin
from adaptmt.retrieval.forcing import log_likelihoods
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.scorer import RetrievalScorer
from adaptmt.retrieval.sources import Sources, signatures
from adaptmt.translation.contrast import Rivals, follows_a_close_match, rivals_of
from adaptmt.translation.segmenting import sentences_of
from adaptmt.translation.words import FUZZY_MATCH, Comparison

CANDIDATES, LEAST_SIMILARITY = 4, 0.2  # by signature; these are then compared word by word


class Match(NamedTuple):
    pair: Pair
    origin: Origin
    retriever: Retriever


class _StoredPairs:
    """One datastore's text, numbered over all its shards."""

    def __init__(self, retriever: Retriever, translator: Translator) -> None:
        datastore, self._retriever = retriever.datastore, retriever
        self._pairs = retriever.pairs
        self._ends = [*accumulate(map(shard.count_pairs, datastore.shards))]
        self.real: dict[str, list[int]] = defaultdict(list)
        for origin, numbers in zip(datastore.origins, pairwise([0, *self._ends]), strict=True):
            for number in range(*numbers) if origin.real else ():
                self.real[self._pairs[number][0]].append(number)
        unsaved = (Sources.in_shard(each, translator.tokenizer) for each in datastore.shards)
        self._sources = retriever.sources if datastore.sources else Sources.joined(unsaved)

    def __getitem__(self, number: int) -> Match:
        origin = self._retriever.datastore.origins[bisect_right(self._ends, number)]
        return Match(self._pairs[number], origin, self._retriever)

    def closest(self, signature: Tensor) -> list[Pair]:
        found = self._sources.closest(signature, CANDIDATES).items()
        return [self._pairs[number] for number, alike in found if alike >= LEAST_SIMILARITY]


class TranslationMemory:
    """It reads all the text at once, so an edit that deletes a file does not disturb it."""

    def __init__(self, scorer: RetrievalScorer, earlier: "TranslationMemory | None" = None) -> None:
        self._translator, self._tokenizer = scorer.translator, scorer.translator.tokenizer
        known = earlier._datastores if earlier else {}
        self._datastores: dict[Retriever, _StoredPairs] = {
            each: known.get(each) or _StoredPairs(each, scorer.translator)
            for each, _ in scorer.datastores
        }
        self.scorer, self.cautious_scorer = scorer, scorer.cautious()

    def at(self, retriever: Retriever, number: int) -> Match:
        return self._datastores[retriever][number]

    def exact_match(self, text: str) -> Match | None:
        """The newest post-edit wins. Otherwise the last datastore's commonest translation does.

        Of equally common ones, it is the one that the model finds likeliest per token.
        """
        by_store = [
            [x[number] for number in x.real.get(text, ())] for x in self._datastores.values()
        ]
        if post_edits := [each for each in chain(*by_store) if each.origin.post_edit]:
            return post_edits[-1]
        matches = next(filter(None, reversed(by_store)), [])
        counts = Counter(each.pair for each in matches)
        tied = {x.pair: x for x in matches if counts[x.pair] == counts.most_common(1)[0][1]}
        if len(tied) < 2:
            return next(iter(tied.values()), None)
        examples = self._tokenizer.examples(tied)
        means = [float(each.mean()) for each in log_likelihoods(self._translator, examples)]
        return [*tied.values()][means.index(max(means))]

    def fuzzy(self, texts: Sequence[str]) -> list[str]:
        """Return those whose every sentence is a fuzzy match of that in one stored source."""

        def is_like(paragraph: str, stored: str) -> bool:
            ours, theirs = (sentences_of(x, self._tokenizer.src) for x in (paragraph, stored))
            overlaps = (Comparison(*each).overlap for each in zip(ours, theirs, strict=False))
            return len(ours) == len(theirs) and min(overlaps) >= FUZZY_MATCH

        plain = [without_formatting(each) for each in texts]
        found = zip(texts, plain, self._candidates(plain), strict=True)
        return [text for text, ours, pairs in found if any(is_like(ours, x) for x, _ in pairs)]

    def percentages(self, texts: Sequence[str]) -> list[int | None]:
        """Return how near each text is to its closest stored source, if it has a fuzzy match."""
        plain = [without_formatting(normalised(each)) for each in texts]
        found = zip(plain, self._candidates(plain), strict=True)
        best = (max((Comparison(x, y).percent for y, _ in pairs), default=0) for x, pairs in found)
        return [each if each >= 100 * FUZZY_MATCH else None for each in best]

    def rivals(self, outputs: Mapping[str, str]) -> dict[str, Rivals]:
        """For each source and its output, return what else that output may be translating."""
        found = zip(outputs.items(), self._candidates([*outputs]), strict=True)
        return {text: rivals_of(text, output, pairs) for (text, output), pairs in found}

    def closely_matched(self, outputs: Mapping[str, str]) -> set[str]:
        """Return the sources whose outputs are much like the target of a close match."""
        found = zip(outputs.items(), self._candidates([*outputs]), strict=True)
        return {x for (x, output), pairs in found if follows_a_close_match(x, output, pairs)}

    def _candidates(self, texts: Sequence[str]) -> list[list[Pair]]:
        encoded = map(self._tokenizer.without_signals, self._tokenizer.encode_sources(texts))
        return [
            [
                (without_formatting(source), without_formatting(target))
                for datastore in self._datastores.values()
                for source, target in datastore.closest(signature)
            ]
            for signature in signatures(list(encoded))
        ]
