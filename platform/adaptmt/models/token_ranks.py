"""How common each source token is, as far as its tokenizer's training shows.

Ids say nothing of that in general: the vocabularies of OPUS-MT's tc-big models are alphabetical.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

UNSCORED_RANK = 100  # BPE says nothing of single characters, most of which are common


def token_ranks(tokenizer: Any, eos: int) -> Tensor:
    """Return each id's place among the source tokens, with the commonest first."""
    scores, ids, special = (
        _scores(tokenizer),
        tokenizer.get_vocab(),
        {*tokenizer.all_special_tokens},
    )
    scored = sorted((scores.keys() & ids.keys()) - special, key=lambda x: (-scores[x], x))
    ranks = torch.full((max(ids.values()) + 1,), UNSCORED_RANK)
    ranks[[ids[each] for each in scored]] = torch.arange(len(scored)) + 1
    ranks[eos] = 0
    return ranks


def _scores(tokenizer: Any) -> dict[str, float]:
    """Return log-probabilities for a unigram model, and for BPE the order of merging, negated."""
    if pieces := getattr(tokenizer, "spm_source", None) or getattr(tokenizer, "sp_model", None):
        return {pieces.id_to_piece(each): pieces.get_score(each) for each in range(len(pieces))}
    if merges := getattr(tokenizer, "bpe_ranks", None):
        return _by_merge(sorted(merges, key=merges.get))
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    return _by_merge(model["merges"]) if "merges" in model else dict(model["vocab"])


def _by_merge(merges: Iterable[Sequence[str]]) -> dict[str, float]:
    return {"".join(pair): -number for number, pair in reversed(list(enumerate(merges, 1)))}
